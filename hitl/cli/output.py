"""Everything that commands print passes through here, so that text stays text."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import click
from pydantic_core import to_jsonable_python
from rich.cells import cell_len

from hitl.text import escape_invisible

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")

_CELL_CHARS = 60
_COLOURS = {
    word: colour
    for colour, words in {
        "green": "COMPLETED SUCCEEDED APPROVED GREEN OK",
        "yellow": "PAUSED_FOR_APPROVAL PENDING WAITING YELLOW WARN",
        "red": "PAUSED_FOR_RESOLUTION FAILED UNKNOWN REJECTED EXPIRED RED FAIL",
    }.items()
    for word in words.split()
}


def say(text: str = "") -> None:
    click.echo(escape_invisible(text))


def heading(text: str) -> None:
    click.secho(one_line(text), bold=True)


def note(text: str) -> None:
    """On standard error, so that it stays out of pipes."""
    click.echo(escape_invisible(text), err=True)


def suggest(*commands: str) -> None:
    if commands:
        note("\nNext: " + "\n      ".join(commands))


def print_json(value: Any) -> None:
    """ASCII only, which spells out whatever a terminal might obey."""
    click.echo(json.dumps(to_jsonable_python(value), indent=2))


def quote(text: str) -> None:
    """Behind a bar, so that no line of it can pass for one of ours."""
    click.echo(textwrap.indent(escape_invisible(text).rstrip(), "  | ", lambda line: True))


def fields(values: Mapping[str, object]) -> None:
    """A label and its value a line. Those with no value are left out."""
    shown = {label: escape_invisible(str(value)) for label, value in values.items() if value}
    width = max(map(len, shown), default=0)
    for label, text in shown.items():
        text = text.rstrip().replace("\n", f"\n{'':{width}}  | ")
        click.echo(f"{click.style(label.ljust(width), dim=True)}  {paint(text)}")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A row a line, for `grep` and `awk`."""
    lines = [[one_line("-" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(headers, *lines, strict=True)]

    def joined(cells: Sequence[str]) -> str:
        return "  ".join(
            paint(cell) + " " * (width - cell_len(cell))
            for cell, width in zip(cells, widths, strict=True)
        ).rstrip()

    click.secho(joined([header.upper() for header in headers]), dim=True)
    for line in lines:
        click.echo(joined(line))


def verdict(word: str, text: str) -> None:
    """A line that starts with OK, WARN or FAIL."""
    click.echo(f"{paint(word)}{'':{6 - len(word)}}{one_line(text)}")


def paint(word: str) -> str:
    return click.style(word, fg=_COLOURS[word]) if word in _COLOURS else word


def brief(text: str) -> str:
    """For a table's cell. The `show` commands and `--json` have the whole."""
    first = text.strip().partition("\n")[0]
    is_whole = first == text.strip() and len(first) <= _CELL_CHARS
    return first if is_whole else f"{first[: _CELL_CHARS - 3]}..."


def as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def invocation(tool: str, params: Any) -> str:
    """On one line. The name may be one that the model made up."""
    return one_line(f"{tool} {as_text(params)}")


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def span(duration: timedelta) -> str:
    """Rounded, in the units that a policy uses."""
    seconds = abs(duration.total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length)}{unit}"
    return f"{round(seconds)}s"


def from_now(moment: datetime) -> str:
    ahead = moment - datetime.now(UTC)
    return f"in {span(ahead)}" if ahead > timedelta(0) else f"{span(ahead)} ago"


def when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z} ({from_now(moment)})"


def one_line(text: str) -> str:
    return escape_invisible(text).replace("\n", "\\n").replace("\t", "\\t")
