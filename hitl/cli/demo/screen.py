"""What the demo says and asks as it goes."""

import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable
from contextlib import AbstractContextManager
from io import TextIOWrapper

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.rule import Rule
from rich.text import Text

from hitl import limits
from hitl.cli.demo import prompting
from hitl.cli.demo.report import as_call, grid, plain
from hitl.cli.output import as_text, count, from_now
from hitl.cli.stack.services import Line
from hitl.policy import Policy
from hitl.previews import compare
from hitl.schemas.enums import CallStatus
from hitl.schemas.resources import Approval, Call

_WIDEST = 100
_USUAL_REASON = "Not this time"


class Screen:
    def __init__(self, *, interactive: bool) -> None:
        self._interactive = interactive
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # Not every locale has our marks.
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, _WIDEST) if interactive else _WIDEST

    def opening(self, model: str | None, policy: Policy) -> None:
        scripted = "A script on a local Messages server. Set ANTHROPIC_API_KEY to use Claude."
        unattended = "There is no terminal, so the demo approves each request itself."
        self.section(
            "hitl demo",
            grid(
                ("Agent", "Answers a shop's customers. Its tools change a real orders table."),
                ("Model", f"Claude ({model}), on your API key." if model else scripted),
                ("Reviewers", "You play each of them." if self._interactive else unattended),
            ),
        )
        rules = [
            (Text(rule.name, "yellow"), plain(f"{rule.when}"), count(rule.quorum or 1, "approval"))
            for rule in policy.spec.rules
        ]
        self._indented(grid(("Policy   ", grid(*rules))))
        self._console.print()

    def section(self, title: str, body: RenderableType) -> None:
        self._console.print()
        self._console.print(Rule(Text(title, "bold"), align="left", style="dim"))
        self._console.print()
        self._indented(body)

    def request(self, text: str) -> None:
        self.section("A customer writes", plain(text, "italic"))
        self._console.print()

    def waiting(self, what: str) -> AbstractContextManager[object]:
        return self._console.status(Text(what, "dim"))

    def done(self, what: str) -> None:
        self._marked(Text("✓", "green"), plain(what))

    def aside(self, text: str) -> None:
        self._marked(Text("·", "cyan"), plain(text, "cyan"))

    def call(self, call: Call) -> None:
        if call.status is CallStatus.SUCCEEDED:
            mark = Text("✓", "green")
            how = "ran once, as approved" if call.approval_id else "ran at once: no rule matched"
        else:
            mark, how = Text("✗", "red"), f"did not run. {call.reason}"
        self._marked(mark, as_call(call.tool, call.params) + "\n" + plain(how, "dim"))

    def card(self, approval: Approval) -> None:
        rules = [plain(rule.name, "yellow") + plain(f"  {rule.reason}") for rule in approval.rules]
        preview = approval.preview or {}
        changes = compare(preview.get("before"), preview.get("after"))
        effects = [
            *filter(None, [preview.get("summary"), approval.preview_error]),
            *(f"{each.field}: {each.before} → {each.after}" for each in changes),
        ]
        facts = grid(
            ("Tool", plain(approval.tool, "bold") + plain(f"  {approval.risk_tier} risk", "dim")),
            *([("Preview", Text("\n").join(map(plain, effects)))] if effects else []),
            *((plain(name), plain(as_text(v), "bold")) for name, v in approval.params.items()),
            ("Why", Text("\n").join(rules)),
            ("Agent", plain(approval.reasoning, "italic")),
            ("Needs", count(approval.votes_needed, "approval")),
            ("Expires", from_now(approval.expires_at)),
        )
        title = Text("Paused for approval", "bold yellow")
        self._console.print()
        self._indented(Panel(facts, title=title, title_align="left", border_style="yellow"))

    def inbox(self, reviewer: str, link: str) -> None:
        role = "Decide here, or" if self._interactive else "While the demo runs, it is also"
        self.aside(f"{role} in the inbox. This link signs you in as {reviewer}:")
        self._console.print(Text(f"    {link}", "bold"), soft_wrap=True)

    def ask(self, reviewer: str, overtaken: Callable[[], bool]) -> tuple[bool, str | None]:
        """Whether the reviewer approves, and if not, why. Raises `Overtaken`."""
        if not self._interactive:
            self._marked(Text("?", "yellow"), plain(f"The demo approves, as {reviewer}."))
            return True, None
        if prompting.confirm(f"You are {reviewer}. Approve?", overtaken):
            return True, None
        reason = prompting.ask(f"Tell the agent why [{_USUAL_REASON}]", overtaken)
        return False, reason[: limits.REASON_CHARS] or _USUAL_REASON

    def trouble(self, line: Line) -> None:
        """The services' logs stay out of the way, unless they explain a wait."""
        if line.fields.get("event") == "job.postponed":
            self._marked(Text("!", "red"), plain(f"Trying again. {line.fields.get('reason')}"))

    def closing(self) -> None:
        commands = {
            "hitl init": "writes an agent, a policy and a test of your own",
            "hitl dev": "runs them, and restarts as you edit",
        }
        if not shutil.which("hitl"):
            folder = shlex.quote(sysconfig.get_path("scripts"))
            commands = {f'export PATH={folder}:"$PATH"': ""} | commands
        lines = [plain(f"{line:11}", "bold") + plain(does) for line, does in commands.items()]
        self.section("Next, in an empty folder", Text("\n").join(lines))
        self._console.print()

    def _marked(self, mark: Text, text: Text) -> None:
        self._indented(grid((mark, text), gap=1, labels=False))

    def _indented(self, body: RenderableType) -> None:
        self._console.print(Padding(body, (0, 0, 0, 2), expand=False))
