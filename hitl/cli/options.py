"""The options, argument types and value parsers that several commands share."""

import re
import sys
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, TypeVar

import click
from pydantic_core import from_json

from hitl.errors import InvalidInput
from hitl.schemas.requests import ID_PATTERN
from hitl.text import json_safe, parse_duration

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., Any])

_MAX_DURATION = timedelta(days=36_500)
_WAIT_HELP = (
    "How long to wait for the workflow to pause or end. With 0, the command returns at once."
)


class _ParsedType(click.ParamType[T]):
    """A click type whose `parse` raises `InvalidInput` for a bad value."""

    @abstractmethod
    def parse(self, text: str) -> T: ...

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> T:
        try:
            return self.parse(str(value))
        except InvalidInput as error:
            self.fail(str(error), param, ctx)


class Duration(_ParsedType[timedelta]):
    name = "duration"

    def parse(self, text: str) -> timedelta:
        if not timedelta(0) < (duration := parse_duration(text)) <= _MAX_DURATION:
            raise InvalidInput("It must be more than 0s, and at most a century.")
        return duration


class Moment(_ParsedType[datetime | timedelta]):
    """A date or time, in UTC unless it has an offset, or an age such as `7d`."""

    name = "time"

    def __init__(self, years: range = range(1, 10_000)) -> None:
        self._years = years

    def parse(self, text: str) -> datetime | timedelta:
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text.strip().upper())
            if moment.year in self._years:
                return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        with suppress(InvalidInput):
            return Duration().parse(text)
        raise InvalidInput(f"Write {text[:50]!r} like 30d, 2026-03-31 or 2026-03-31T09:00Z.")


class Id(_ParsedType[str]):
    """An id or a name, limited to characters that are safe in a URL path and in a shell."""

    name = "id"

    def parse(self, text: str) -> str:
        if not re.fullmatch(ID_PATTERN, text := text.strip()):
            raise InvalidInput(f"{text[:200]!r} is not an id or a name.")
        return text


def resolve_moment(moment: datetime | timedelta | None, now: datetime) -> datetime | None:
    """Returns the time that a `Moment` option means, counting an age back from `now`."""
    return now - moment if isinstance(moment, timedelta) else moment


def one_of(enum: type[StrEnum]) -> click.Choice[Any]:
    return click.Choice(enum, case_sensitive=False)


def tenant_option(help: str, **options: Any) -> Callable[[Command], Command]:
    return click.option("--tenant", type=Id(), metavar="NAME", help=help, **options)


def wait_option(seconds: int, help: str = _WAIT_HELP) -> Callable[[Command], Command]:
    return click.option(
        "--wait",
        type=click.IntRange(min=0),
        default=seconds,
        show_default=True,
        metavar="SECONDS",
        help=help,
    )


def pairs_option(
    *names: str, parse: Callable[[str], Any], **options: Any
) -> Callable[[Command], Command]:
    """Returns a repeatable NAME=VALUE option, whose value is a dict of the parsed values."""

    def callback(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> Any:
        return {name: parse(text) for name, text in assignments(ctx, param, pairs).items()}

    return click.option(*names, multiple=True, callback=callback, **options)


def text_or_stdin(ctx: click.Context, param: click.Parameter, text: str) -> str:
    return sys.stdin.read() if text == "-" else text


def assignments(
    ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    """Parses repeated NAME=VALUE arguments into a dict. This is a click callback."""
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (equals and (name := name.strip())):
            raise click.BadParameter(f"Write {pair!r} as NAME=VALUE, like cents=2000.")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice.")
        values[name] = text
    return values


def json_or_text(text: str) -> Any:
    """Returns the text parsed as JSON, or the text itself if it is not valid JSON."""
    try:
        return json_safe(from_json(text.encode(errors="replace"), allow_inf_nan=False))
    except ValueError:
        return text


limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    default=50,
    show_default=True,
    metavar="N",
    help="The most items to list. The newest come first.",
)
as_option = click.option(
    "--as",
    "address",
    metavar="ADDRESS",
    help="The reviewer to act as, under `hitl dev` only. By default, the command picks a "
    "reviewer who may answer.",
)
requested_by_option = click.option(
    "--requested-by",
    metavar="ADDRESS",
    help="The person who asked for the work. That person cannot approve its calls.",
)
idempotency_key_option = click.option(
    "--idempotency-key",
    metavar="KEY",
    help="Makes the command safe to repeat. A repeat with the same key and arguments changes "
    "nothing.",
)
messages_seen_option = click.option(
    "--messages-seen",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="The number of waiting user messages that you have read. If the user has sent more "
    "since the call was made, an answer that would let the call run is refused.",
)
