"""Compares the masked params of similar calls: what differs, what stands out, and the sum."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal, localcontext
from statistics import median
from typing import Any

from hitl.policy.call_amount import read_amount
from hitl.policy.totals import EXACT

Params = dict[str, Any]

_MAX_COLUMNS = 6
_COLUMN_CHARS = 40
_USUAL_SHARE = 0.75  # A value is the usual one if at least this share of the calls has it.


class Comparison:
    """Compares the params of several calls, for a table with a row for each call.

    `expressions` are ways to read a call's amount, such as `params.cents`. The first one that
    works for any call is used for all.
    """

    def __init__(self, calls: Sequence[Params], expressions: Iterable[str] = ()) -> None:
        self._calls = calls
        names = dict.fromkeys(name for params in calls for name in params)
        self.common = {name: calls[0][name] for name in names if len(set(self._texts(name))) == 1}
        """The params that are the same in every call."""
        self._differing = [name for name in names if name not in self.common]
        self.amount_name, self.amounts = _find_amounts(calls, expressions)
        self.currencies = [_currency(params) for params in calls]
        short = [name for name in self._differing if all(map(_is_short, self._texts(name)))]
        short.sort(key=lambda name: name != self.amount_name)
        self.columns = sorted(short[:_MAX_COLUMNS], key=lambda name: name == self.amount_name)
        """The table's columns: short params that differ between calls, with the amount last."""

    def outside_columns(self, params: Params) -> Params:
        """Returns the params that differ between the calls but have no column in the table."""
        shown = {*self.common, *self.columns}
        return {name: value for name, value in params.items() if name not in shown}

    @property
    def sums(self) -> dict[str, Decimal]:
        """The total of the calls' amounts, by currency. Calls with no currency are under ""."""
        with localcontext(EXACT):
            return {key: sum(each, Decimal()) for key, each in self._amounts_by_currency().items()}

    def outliers(self) -> list[list[str]]:
        """Returns, for each call, a sentence about each way in which it stands out."""
        found: list[list[str]] = [[] for _ in self._calls]
        for index, sentence in (*self._odd_amounts(), *self._odd_values(), *self._repeats()):
            found[index].append(sentence)
        return found

    def _texts(self, name: str) -> list[str]:
        return [_as_text(params[name]) if name in params else "" for params in self._calls]

    def _amounts_by_currency(self) -> dict[str, list[Decimal]]:
        found = defaultdict(list)
        for currency, amount in zip(self.currencies, self.amounts, strict=True):
            if amount is not None:
                found[currency].append(amount)
        return found

    def _odd_amounts(self) -> Iterable[tuple[int, str]]:
        if not self.amount_name:
            return
        usual = {}
        for currency, amounts in self._amounts_by_currency().items():
            middle = median(amounts)
            usual[currency] = middle, median(abs(each - middle) for each in amounts)
        for index, amount in enumerate(self.amounts):
            if amount is None:
                yield index, "Its amount cannot be read, so the sum leaves it out."
                continue
            middle, spread = usual[self.currencies[index]]
            if amount < 0:
                yield index, "Its amount is negative."
            elif amount > 3 * middle and amount - middle > 6 * spread:
                yield index, f"Its amount is far above the median of {middle:,f}."
            elif amount < middle / 10 and middle - amount > 6 * spread:
                yield index, f"Its amount is far below the median of {middle:,f}."

    def _odd_values(self) -> Iterable[tuple[int, str]]:
        for name in (name for name in self._differing if name != self.amount_name):
            texts = self._texts(name)
            ((usual, count),) = Counter(texts).most_common(1)
            if count >= _USUAL_SHARE * len(texts):
                sentence = f"Its {name} differs from that of {count} others."
                yield from ((index, sentence) for index, text in enumerate(texts) if text != usual)

    def _repeats(self) -> Iterable[tuple[int, str]]:
        texts = [_as_text(params) for params in self._calls]
        counts = Counter(texts)
        if len(counts) > len(texts) / 2:  # Otherwise it is usual for these calls to repeat.
            for index in (index for index, text in enumerate(texts) if counts[text] > 1):
                yield index, "Another request here shows the same params."


def _find_amounts(
    calls: Sequence[Params], expressions: Iterable[str]
) -> tuple[str | None, list[Decimal | None]]:
    for expression in expressions:
        amounts = [read_amount(expression, params) for params in calls]
        if any(amount is not None for amount in amounts):
            return expression.replace("params.", ""), amounts
    return None, [None] * len(calls)


def _currency(params: Params) -> str:
    named = (str(value) for name, value in params.items() if "currency" in name.lower())
    return next(named, "")


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _is_short(text: str) -> bool:
    return len(text) <= _COLUMN_CHARS and "\\n" not in text
