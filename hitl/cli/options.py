"""The kinds of value that several commands take."""

import re
import sys
from collections.abc import Callable
from datetime import timedelta
from enum import StrEnum
from typing import Any, TypeVar

import click
from pydantic_core import from_json

from hitl.errors import InvalidInput
from hitl.schemas.requests import ID_PATTERN
from hitl.text import parse_duration

Command = TypeVar("Command", bound=Callable[..., Any])

_LONGEST = timedelta(days=36_500)


class Duration(click.ParamType[timedelta]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> timedelta:
        try:
            duration = parse_duration(value)
        except InvalidInput as error:
            self.fail(str(error), param, ctx)
        if not timedelta(0) < duration <= _LONGEST:
            self.fail("It must be more than 0s, and at most a century.", param, ctx)
        return duration


class Id(click.ParamType[str]):
    """An id or a name. Whatever passes is safe in a path and in a suggested command."""

    name = "id"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        text = str(value).strip()
        if not re.fullmatch(ID_PATTERN, text):
            self.fail(f"{text[:200]!r} is not an id or a name.", param, ctx)
        return text


def one_of(words: type[StrEnum]) -> click.Choice[Any]:
    return click.Choice(words, case_sensitive=False)


def wait_option(seconds: int) -> Callable[[Command], Command]:
    return click.option(
        "--wait",
        type=click.IntRange(min=0),
        default=seconds,
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for the workflow to pause or end. With 0, the command returns at "
        "once.",
    )


def text_or_stdin(ctx: click.Context, param: click.Parameter, text: str) -> str:
    return sys.stdin.read() if text == "-" else text


def assignments(
    ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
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
    try:
        return from_json(text.encode(errors="replace"), allow_inf_nan=False)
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
