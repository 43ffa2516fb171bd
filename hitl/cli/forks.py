"""`hitl workflows fork` and `diff`."""

from collections.abc import Iterator
from io import TextIOWrapper
from itertools import zip_longest
from typing import Any

import click
from rich.cells import set_cell_size
from rich.console import Console
from rich.text import Text

from hitl.cli import display, output
from hitl.cli.api import Server
from hitl.cli.options import Id, idempotency_key_option, text_or_stdin, wait_option
from hitl.errors import InvalidInput
from hitl.schemas.enums import WorkflowStatus
from hitl.schemas.resources import Divergence, Workflow
from hitl.text import visible

_GAP = "   "
_BAR = "  | "
_NARROWEST = 24


@click.command()
@click.argument("workflow_id", metavar="WORKFLOW", type=Id())
@click.argument("number", type=click.IntRange(1, 2**31 - 1))
@click.option(
    "--input",
    "message",
    metavar="TEXT",
    callback=text_or_stdin,
    help="A user message to add after the checkpoint. With `-`, it is read from standard input.",
)
@click.option(
    "--system", metavar="TEXT", help="A system prompt to use instead of the parent workflow's."
)
@click.option(
    "--system-file",
    type=click.File(encoding="utf-8-sig"),
    help="A UTF-8 file that holds the system prompt to use.",
)
@click.option("--model", metavar="NAME", help="A model to use instead of the parent workflow's.")
@click.option(
    "--current-tools",
    is_flag=True,
    help="Offer the tools that the agent has today, instead of those that the parent had.",
)
@idempotency_key_option
@wait_option(60)
@output.json_option
def fork(
    workflow_id: str,
    number: int,
    message: str | None,
    system: str | None,
    system_file: TextIOWrapper | None,
    model: str | None,
    current_tools: bool,
    idempotency_key: str | None,
    wait: int,
    as_json: bool,
) -> None:
    """Start a new workflow from checkpoint NUMBER of WORKFLOW.

    In a fork, every call above the low risk tier needs approval. The command needs an admin token.
    """
    if system_file and system is not None:
        raise click.UsageError("Give --system or --system-file, not both.")
    api = Server.find().admin()
    made = api.post_once(
        Workflow,
        f"/workflows/{workflow_id}/fork",
        idempotency_key,
        checkpoint_id=number,
        input=message,
        system=_prompt_in(system_file) if system_file else system,
        model=model,
        current_tools=current_tools,
    )
    done = f"Forked {workflow_id} at checkpoint {number}, as {made.workflow_id}."
    if made.status is WorkflowStatus.COMPLETED and made.checkpoint_id == number:
        done += "\nThat checkpoint is an answer, so the model was not asked. Add --input"
        done += f", or fork from checkpoint {number - 1}." if number > 1 else "."
    display.see_through(api, done, made.workflow_id, wait, as_json)


@click.command()
@click.argument("workflow_id", metavar="FORK", type=Id())
@output.json_option
def diff(workflow_id: str, as_json: bool) -> None:
    """Show where a fork first differs from its parent, side by side."""
    api = Server.find().reader()
    found = api.get(Divergence, f"/workflows/{workflow_id}/divergence")
    if as_json:
        output.print_json(found)
        return
    output.fields(display.origin(api.get(Workflow, f"/workflows/{workflow_id}")))
    if found.parent is None:
        output.say("\nThe parent was purged, so there is nothing to compare.")
        output.suggest(f"hitl workflows show {workflow_id}")
    elif len(found.parent) == len(found.fork) == 2:
        output.say("\nThe two are the same so far.")
    else:
        output.say(f"\nThey share {output.count(found.shared, 'message')}. The last is:")
        display.conversation(found.fork[:2], start=1)
        output.say()
        _side_by_side(found.parent, found.fork)


def _prompt_in(file: TextIOWrapper) -> str:
    try:
        text = file.read().strip()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InvalidInput(f"{file.name} is not UTF-8 text. Save it as that.")
    if not text:
        raise InvalidInput(f'{file.name} is empty. For no system prompt, give --system "".')
    return text


def _side_by_side(parent: list[dict[str, Any]], fork: list[dict[str, Any]]) -> None:
    console = Console()
    width = max((console.width - len(_GAP)) // 2, _NARROWEST)
    output.heading(f"{'PARENT':{width}}{_GAP}FORK")
    no_lines: list[str] = []
    columns = (_column(each, console, width) for each in (parent, fork))
    for left, right in zip_longest(*columns, fillvalue=no_lines):
        for one, other in zip_longest(left, right, fillvalue=""):
            output.say(f"{set_cell_size(one, width)}{_GAP}{other}".rstrip())


def _column(messages: list[dict[str, Any]], console: Console, width: int) -> Iterator[list[str]]:
    """The lines of each message after the two that both have."""
    _, _, *later = display.passages(messages)
    if not later:
        yield ["", "(nothing more)"]
    for passages in later:
        lines = []
        for title, text in passages:
            wrapped = Text(visible(text).rstrip()).wrap(console, width - len(_BAR))
            lines += ["", output.one_line(title), *(_BAR + line.plain for line in wrapped)]
        yield lines
