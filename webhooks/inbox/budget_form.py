"""The fields of "Approve with a budget": their first values, and how they are read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hitl.channels.cards.budget_scope import scope_digest
from hitl.errors import InvalidInput
from hitl.policy.field_types import read_duration
from hitl.schemas.resources import BudgetOffer

ANSWER = "budget"
"""The value of the form's `answer` field when a reviewer chooses "Approve with a budget"."""

_FIRST_CALLS = 10
_FIRST_DURATION = "1h"
_DURATIONS = ("15m", "30m", "1h", "2h", "4h", "8h", "24h", "7d")
_UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day"}
_NUMBER = re.compile(r"(?:[0-9]{1,18}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,5})(?:\.[0-9]{1,15})?")


class BadTerms(InvalidInput):
    """Some of the typed terms cannot be used. `problems` has a sentence for each such field."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(" ".join(problems.values()))
        self.problems = problems


@dataclass(frozen=True)
class BudgetForm:
    offer: BudgetOffer

    @property
    def scope(self) -> str:
        return scope_digest(self.offer)

    @property
    def initial(self) -> dict[str, str]:
        """The form's first values: the previous voter's terms, or else a small budget."""
        offer = self.offer
        calls, each = min(_FIRST_CALLS, offer.calls), offer.amount
        total, within = None, min(_FIRST_DURATION, offer.within, key=read_duration)
        if each is not None and offer.total is not None:
            each = min(each, offer.total)
            total = min(Decimal(str(each)) * calls, Decimal(str(offer.total)))
        terms = {"calls": calls, "each": each, "total": total, "within": within}
        if offer.proposed:
            terms |= offer.proposed.model_dump(include=set(terms), exclude_none=True)
        return {name: _format(value) for name, value in terms.items()}

    @property
    def durations(self) -> dict[str, str]:
        """The label of each duration that the rule allows, by its value in the form."""
        limit = read_duration(self.offer.within)
        options = (*_DURATIONS, self.offer.within, self.initial["within"])
        by_length = {read_duration(each): each for each in options}
        return {each: _in_words(each) for span, each in sorted(by_length.items()) if span <= limit}

    def parse(self, form: Mapping[str, str]) -> dict[str, Any]:
        """Returns the typed terms. The engine checks them against the rule again."""
        offer, problems = self.offer, {}
        terms: dict[str, Any] = {"within": form.get("budget.within", "")}
        fields: list[tuple[str, str, float]] = [("calls", "The number of calls", offer.calls)]
        if offer.total is not None:
            fields += [
                ("each", "The most for each", offer.total),
                ("total", "The total", offer.total),
            ]
        for name, label, limit in fields:
            text, is_whole = form.get(f"budget.{name}", "").strip(), name == "calls"
            if name == "each" and not text:
                continue
            number = Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else Decimal(0)
            if not 0 < number <= Decimal(str(limit)) or (is_whole and number % 1):
                kind = "a whole number" if is_whole else "a number"
                problems[f"budget.{name}"] = f"{label} must be {kind} above 0, up to {limit:,}."
            terms[name] = float(number) if number % 1 else int(number)
        if problems:
            raise BadTerms(problems)
        return terms | {"rule": offer.rule}


def _format(value: object) -> str:
    if isinstance(value, int | float | Decimal):
        return f"{Decimal(str(value)):,f}"
    return str(value or "")


def _in_words(duration: str) -> str:
    if not (match := re.fullmatch(r"(\d+)([smhd])", duration)):
        return duration
    unit = _UNITS[match[2]]
    return unit if match[1] == "1" else f"{match[1]} {unit}s"
