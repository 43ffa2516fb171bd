"""A question on the terminal that gives way if it is answered somewhere else.

JOINED: The demo's last three sections. Whatever a model, tool or person wrote goes through `plain`.

JOINED: What the demo says and asks as it goes.
"""

import os
import select
import shlex
import shutil
import sys
import sysconfig
import termios
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from io import TextIOWrapper
from typing import Any

import click
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.rule import Rule
from rich.table import Column, Table
from rich.text import Text

from hitl import limits
from hitl.audit import Event
from hitl.cli.local_stack import LogLine
from hitl.cli.output import as_text, brief, count, from_now
from hitl.policy import Policy
from hitl.previews import diff_values
from hitl.schemas.enums import CallStatus
from hitl.schemas.resources import Approval, AuditEvent, Call
from hitl.text import escape_invisible

_LOOK_EVERY_SECONDS = 0.25


class AnsweredElsewhere(Exception):
    """It was answered somewhere else first."""


def prompt_text(question: str, overtaken: Callable[[], bool]) -> str:
    click.echo(f"{click.style('  ?', fg='yellow')} {question}: ", nl=False)
    while not select.select([sys.stdin], [], [], _LOOK_EVERY_SECONDS)[0]:
        if overtaken():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Half an answer is none to the next.
            click.echo()
            raise AnsweredElsewhere
    # A terminal gives one line at a time, and what Python buffered `select` would not see.
    if not (line := os.read(sys.stdin.fileno(), 65536)):
        raise KeyboardInterrupt
    return line.decode(errors="replace").strip()


def prompt_yes_no(question: str, overtaken: Callable[[], bool]) -> bool:
    while (answer := prompt_text(f"{question} [Y/n]", overtaken).lower()) not in ("", "y", "yes"):
        if answer in ("n", "no"):
            return False
    return True


Json = dict[str, Any]

_ROUTINE = {Event.CHECKPOINT_SAVED, Event.WORKFLOW_PAUSED, Event.WORKFLOW_RESUMED}
_COLOURS: dict[str, str] = {
    Event.APPROVAL_REQUESTED: "yellow",
    Event.APPROVAL_APPROVED: "green",
    Event.APPROVAL_REJECTED: "red",
    Event.CALL_SKIPPED: "red",
    Event.CALL_FAILED: "red",
}


def plain(text: str, style: str = "") -> Text:
    return Text.assemble((escape_invisible(text), style))


def grid(*rows: tuple[RenderableType, ...], gap: int = 2, labels: bool = True) -> Table:
    first = Column(style="dim" if labels else "", no_wrap=True)
    table = Table.grid(first, *(Column(overflow="fold") for _ in rows[0][1:]), padding=(0, gap))
    for row in rows:
        table.add_row(*row)
    return table


def render_call(tool: str, params: Json) -> Text:
    arguments = ", ".join(f"{name}={as_text(value)}" for name, value in params.items())
    return plain(tool, "bold") + plain(f"({arguments})")


def render_conversation(messages: list[Json]) -> RenderableType:
    return grid(*(row for message in messages for row in _said(message)))


def _said(message: Json) -> Iterator[tuple[str, Text]]:
    for block in message["content"]:
        match block["type"]:
            case "text" if block.get("reviewer"):
                pass  # The call's result has said the same.
            case "text" if message["role"] == "user":
                yield "Customer", plain(block["text"], "italic")
            case "text":
                yield "Agent", plain(block["text"])
            case "tool_use":
                yield "", Text("→ ") + render_call(block["name"], block["input"])
            case "tool_result" if block.get("is_error"):
                yield "", plain(f"← {block['content']}", "red")
            case "tool_result":
                yield "", plain(f"← {brief(block['content'])}", "dim")


def render_order_changes(before: list[Json], after: list[Json]) -> RenderableType:
    table = Table(*after[0], box=None, pad_edge=False, header_style="dim")
    for old, new in zip(before, after, strict=True):
        table.add_row(*(_change(old[column], new[column]) for column in new))
    return table


def _change(old: object, new: object) -> Text:
    if old == new:
        return plain(str(new))
    return plain(f"{old} → ", "dim") + plain(str(new), "bold green")


def render_audit_trail(events: list[AuditEvent]) -> RenderableType:
    shown = [event for event in events if event.event not in _ROUTINE]
    rows = [
        (
            f"{event.at.astimezone():%H:%M:%S}",
            plain(event.event, _COLOURS.get(event.event, "")),
            _detail(event),
        )
        for event in shown
    ]
    note = (
        f"\nAnd {len(events) - len(shown)} checkpoints, pauses and resumptions. "
        "The table refuses UPDATE, DELETE and TRUNCATE."
    )
    return Group(grid(*rows), Text(note, "dim"))


def _detail(event: AuditEvent) -> Text:
    data = event.data
    match event.event:
        case Event.WORKFLOW_STARTED:
            return plain(f"{event.workflow_id}")
        case Event.CALL_REQUESTED:
            call = render_call(data["tool"], data["params"])
            call.truncate(46, overflow="ellipsis")
            return call
        case Event.APPROVAL_REQUESTED:
            return plain(", ".join(rule["name"] for rule in data["rules"]))
        case Event.DECISION_RECORDED:
            why = f": {data['reason']}" if "reason" in data else ""
            return plain(event.actor, "bold") + plain(f" {data['decision'].lower()}{why}")
    return Text()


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
        self._marked(mark, render_call(call.tool, call.params) + "\n" + plain(how, "dim"))

    def card(self, approval: Approval) -> None:
        rules = [plain(rule.name, "yellow") + plain(f"  {rule.reason}") for rule in approval.rules]
        preview = approval.preview or {}
        changes = diff_values(preview.get("before"), preview.get("after"))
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
        if prompt_yes_no(f"You are {reviewer}. Approve?", overtaken):
            return True, None
        reason = prompt_text(f"Tell the agent why [{_USUAL_REASON}]", overtaken)
        return False, reason[: limits.REASON_CHARS] or _USUAL_REASON

    def trouble(self, line: LogLine) -> None:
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
