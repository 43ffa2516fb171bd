"""The kinds of value that several commands take."""

from datetime import timedelta
from enum import StrEnum
from typing import Any

import click

from hitl.errors import InvalidInput
from hitl.text import parse_duration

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


def one_of(words: type[StrEnum]) -> click.Choice[Any]:
    return click.Choice(words, case_sensitive=False)
