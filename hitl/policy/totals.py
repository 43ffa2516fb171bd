"""Limits on a sum over recent calls. The caller keeps the sums; this says what each call adds."""

import json
import math
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import MAX_PREC, Context, Decimal
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

from hitl.masks import mask_sum
from hitl.policy.amounts import amount_paths, parse_numbers_at, signed_paths, values_at
from hitl.policy.cel_parser import parse
from hitl.policy.expressions import EvaluationContext, EvaluationError, NegativeAmount
from hitl.policy.field_types import format_duration, to_amount
from hitl.policy.spec import RuleSpec, TotalSpec
from hitl.policy.verdicts import ProposedCall, RuleMatch
from hitl.text import digest_of, escape_invisible, shorten

# The default context rounds to 28 digits, which lets one huge amount swallow the small ones.
EXACT = Context(prec=MAX_PREC)

UNREADABLE = Decimal("1e400")
"""What a call adds if its amount cannot be read. It is over any limit, and over any real sum."""

# Shares are cached by fingerprint. Raise this when a call's key or amount is measured differently.
_MEASURE_VERSION = 2
_KEY_CHARS = 80
_PARAM = re.compile(r"""\bparams\b(?:\.(\w+)\b(?!\s*\()|\[["']([^"'\\]+)["']\])?""")


@dataclass(frozen=True)
class Contribution:
    """What one call adds to one sum."""

    key: str
    """A digest of the `per` value, so it is short, storable and shows no param."""
    amount: Decimal


class TotalRule:
    def __init__(self, rule: RuleSpec, spec: TotalSpec) -> None:
        self.rule = rule.name
        self.within = spec.within
        self.fingerprint = digest_of(
            [_MEASURE_VERSION, sorted(rule.tool), rule.when, spec.of, spec.per]
        )
        self.tools = rule.tool
        self._when = rule.when
        self._spec = spec
        signed = {
            path for each in (rule.when, spec.of) if each for path in signed_paths(parse(each))
        }
        self._summed_items = [
            path for path in amount_paths(parse(spec.of)) if None in path and path not in signed
        ]

    def covers(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def contribution(self, proposal: ProposedCall) -> Contribution | None:
        """What the call adds if it runs. None if the rule does not apply, or it has no key.

        A call that the rule cannot judge may still be approved, so this counts it where it can.
        """
        if not self.covers(proposal.tool):
            return None
        scope = EvaluationContext(proposal)
        with suppress(EvaluationError):
            if not scope.holds(self._when):
                return None
        try:
            key = digest_of(_folded(self._key(scope)))
        except EvaluationError:
            return None
        amount = self._amount(proposal, scope)
        return None if amount is None else Contribution(key, amount)

    def excess(self, scope: EvaluationContext, earlier: Decimal, *, quoting: bool) -> str | None:
        """A sentence about the total, if this call takes it over the limit.

        Only with `quoting` does it give the key's value.
        """
        total = EXACT.add(earlier, _strict_amount(scope.value(self._spec.of)))
        key = self._key(scope)
        if earlier >= UNREADABLE:
            within = format_duration(self.within)
            raise EvaluationError(f"the amount of an earlier call within {within} cannot be read")
        if total <= self._spec.over:
            # One negative item would hide the others, which the tool may still pay one by one.
            for path in self._summed_items:
                scope.require_not_negative(path)
            return None
        of, per = (" ".join((source or "").split()) for source in (self._spec.of, self._spec.per))
        what = "the number of calls" if of == "1" else f"the total of {of}"
        if self._spec.per and quoting:
            what += f" for {per} = {_quoted(key)}"
        elif self._spec.per:
            what += f" for the same {per}"
        return (
            f"With this call, {what} within {format_duration(self.within)} is "
            f"{total.normalize(EXACT):,f}, over the limit of {self._spec.over:,f}."
        )

    def masked(self, match: RuleMatch, sensitive: Collection[str]) -> RuleMatch:
        """Takes the sum or the key out of the rule's match, if it comes from a sensitive param."""
        reason, unquoted = match.reason, match.unquoted
        if _may_read(self._spec.per, sensitive):
            reason, unquoted = unquoted or reason, None
        if _may_read(self._spec.of, sensitive):
            reason, unquoted = mask_sum(reason), unquoted and mask_sum(unquoted)
        return match.model_copy(update={"reason": reason, "unquoted": unquoted})

    def _key(self, scope: EvaluationContext) -> Any:
        return scope.value(self._spec.per) if self._spec.per else None

    def _amount(self, proposal: ProposedCall, scope: EvaluationContext) -> Decimal | None:
        """Text counts as the number that it spells. A negative or missing amount adds nothing."""
        paths = list(amount_paths(parse(self._spec.of)))
        given = {"params": proposal.params, "metadata": proposal.metadata}
        read: Any = reduce(parse_numbers_at, paths, given)
        for each in (
            [scope] if read == given else [EvaluationContext(replace(proposal, **read)), scope]
        ):
            try:
                return _strict_amount(each.value(self._spec.of))
            except NegativeAmount:
                return None
            except EvaluationError:
                continue
        is_given = any(value is not None for path in paths for value in values_at(given, path))
        return UNREADABLE if is_given else None


def _strict_amount(value: Any) -> Decimal:
    try:
        return to_amount(value)
    except ValueError as error:
        if isinstance(value, int | float) and -math.inf < value < 0:
            raise NegativeAmount from error
        raise EvaluationError(f"the amount {error}") from error


def _may_read(source: str | None, names: Collection[str]) -> bool:
    """An expression that uses `params` other than to name one of them may read any."""
    read = {each[1] or each[2] for each in _PARAM.finditer(source or "")}
    return bool(names) and (None in read or not read.isdisjoint(names))


def _quoted(key: Any) -> str:
    """The model may have written it, so it stays short and on one line."""
    return shorten(
        escape_invisible(json.dumps(_canonical(key), ensure_ascii=False, default=str)), _KEY_CHARS
    )


def _folded(key: Any) -> Any:
    """Spells alike the keys that may name one thing, such as `acme`, `Acme ` and `AC ME`."""
    match key:
        case list():
            return [_folded(item) for item in key]
        case dict():
            return {str(name): _folded(item) for name, item in key.items()}
        case _:
            text = unicodedata.normalize("NFKC", str(_canonical(key))).casefold()
            return "".join(each for each in text if each.isprintable() and not each.isspace())


def _canonical(value: Any) -> Any:
    """Spells equal values alike."""
    match value:
        case float() if value.is_integer():
            return int(value)
        case list():
            return [_canonical(item) for item in value]
        case dict():
            return {str(key): _canonical(item) for key, item in value.items()}
        case _:
            return value
