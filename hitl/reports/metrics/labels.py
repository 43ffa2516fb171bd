"""Keeps the number of series bounded, though callers and models choose names."""

from collections import defaultdict

import sqlalchemy as sa

from hitl.engine import Engine
from hitl.reports.metrics import series
from hitl.reports.metrics.series import BY_NAME, MOST_VALUES, OTHER, Amount
from hitl.store.tables import TallyRow
from hitl.store.tx import Tx

Totals = dict[tuple[str, tuple[str, ...]], float]

_WILDCARDS = frozenset("*?[")


def totals(tx: Tx) -> Totals:
    return {(row.name, tuple(row.labels)): row.value for row in tx.all(sa.select(TallyRow))}


class Labels:
    """The values that have series of their own. They keep them for good, so no total moves."""

    def __init__(self, engine: Engine, stored: Totals) -> None:
        self._declared = _declared(engine)
        self._seen: dict[str, set[str]] = defaultdict(set)
        for name, labels in stored:
            if tally := BY_NAME.get(name):  # During a deploy, a newer beat may know more of them.
                for label, value in zip(tally.labels, labels, strict=True):
                    self._seen[label].add(value)

    def values(self, label: str) -> list[str]:
        return sorted({*self._declared[label], *self._seen[label], OTHER})

    def bounded(self, amount: Amount) -> tuple[str, ...]:
        # A skipped call may never have been judged, and name a tool that the model made up.
        may_add = amount.name != series.SKIPPED.name
        labels = zip(BY_NAME[amount.name].labels, amount.labels, strict=True)
        return tuple(self._kept(label, value, may_add) for label, value in labels)

    def _kept(self, label: str, value: str, may_add: bool) -> str:
        if label not in MOST_VALUES or value in self._seen[label] or value in self._declared[label]:
            return value
        if (
            may_add
            and len(self._seen[label] - self._declared[label] - {OTHER}) < MOST_VALUES[label]
        ):
            self._seen[label].add(value)
            return value
        return OTHER


def _declared(engine: Engine) -> dict[str, set[str]]:
    """What the app and the policies name. No flood of other names can crowd these out."""
    specs = [policy.spec for policy in engine.policies.all().values()]
    patterns = {pattern for spec in specs for pattern in spec.tools}
    patterns |= {pattern for spec in specs for rule in spec.rules for pattern in rule.tool}
    return {
        "tool": {*engine.app.tools, *filter(_WILDCARDS.isdisjoint, patterns)},
        "model": {agent.model for agent in engine.app.agents.values()},
        "category": {reason for spec in specs for reason in spec.rejection_reasons},
    }
