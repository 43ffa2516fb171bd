"""Replaying recorded calls under today's policy and a candidate, in one pass."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal

from hitl.errors import InvalidInput
from hitl.policy.policy import Policy
from hitl.policy.totals import EXACT, Contribution
from hitl.policy.verdicts import Action, ProposedCall, Verdict

BUSY_WEEK = 50
# A few minutes of calls say nothing about a week, so rates assume at least this long.
_SHORTEST_PERIOD = timedelta(days=1)
# A turn's calls are stored in one transaction.
_LONGEST_TURN = timedelta(hours=1)


@dataclass(frozen=True)
class RecordedCall:
    call_id: str
    at: datetime
    proposal: ProposedCall
    """Each policy raises its tier afresh, so give the declared tier where it is known."""
    counts: bool = True
    """Whether it adds to totals: it was neither skipped nor failed."""
    rejected: bool = False
    """Whether a person rejected it."""
    turn: Hashable = None
    """The same for the calls of one reply, which count against each other whatever their end."""
    external: bool = False


@dataclass(frozen=True)
class Rates:
    """Calls per week."""

    asked: float
    denied: float
    shadowed: float


@dataclass(frozen=True)
class RateComparison:
    today: Rates
    candidate: Rates


@dataclass(frozen=True)
class BacktestReport:
    calls: int
    period: timedelta
    overall: RateComparison
    """A call that several rules match counts once here."""
    rules: dict[str, RateComparison]
    let_through: tuple[RecordedCall, ...]
    """The calls that a person rejected and that the candidate would run without asking."""
    warnings: tuple[str, ...]


def run_backtest(
    calls: Iterable[RecordedCall],
    today: Policy,
    candidate: Policy,
    *,
    period: timedelta | None = None,
) -> BacktestReport:
    """`calls` come oldest first. `period` is how long they cover: first to last, unless given."""
    old, new = _Replay(today), _Replay(candidate)
    let_through = []
    count, first, last = 0, None, None
    for call in calls:
        if last and call.at < last:
            raise InvalidInput(f"Call {call.call_id} is out of order. Give the oldest call first.")
        count, first, last = count + 1, first or call.at, call.at
        old.judge(call)
        if new.judge(call).action is Action.ALLOW and call.rejected:
            let_through.append(call)

    period = period or (last - first if first and last else timedelta())
    weeks = max(period, _SHORTEST_PERIOD) / timedelta(weeks=1)

    def compare(rule: str | None) -> RateComparison:
        return RateComparison(old.rates(rule, weeks), new.rates(rule, weeks))

    overall = compare(None)
    rules = {name: compare(name) for name in sorted(old.names() | new.names())}
    warnings = []
    if (load := overall.candidate.asked) > BUSY_WEEK:
        warnings.append(
            f"The candidate asks {load:,.1f} times a week. Above {BUSY_WEEK}, reviewers tend to "
            "approve without reading: raise a threshold or narrow a rule."
        )
    warnings += [
        f"Once enforced, {name} would stop {rates.candidate.shadowed:,.1f} calls a week."
        for name, rates in rules.items()
        if rates.candidate.shadowed > BUSY_WEEK
    ]
    if count and period < _SHORTEST_PERIOD:
        warnings.append("The calls cover less than a day, so they are counted as one day's.")
    return BacktestReport(count, period, overall, rules, tuple(let_through), tuple(warnings))


class _Window:
    """One total's sums by key, over the calls made less than `within` ago."""

    def __init__(self, within: timedelta) -> None:
        self._within = within
        self._shares: deque[tuple[datetime, Contribution]] = deque()
        self._sums: dict[str, Decimal] = {}

    def sum(self, key: str, now: datetime) -> Decimal:
        while self._shares and now - self._shares[0][0] >= self._within:
            _, share = self._shares.popleft()
            self._change(share.key, share.amount.copy_negate())
        return self._sums.get(key, Decimal(0))

    def add(self, share: Contribution, now: datetime) -> None:
        self._shares.append((now, share))
        self._change(share.key, share.amount)

    def _change(self, key: str, amount: Decimal) -> None:
        if total := EXACT.add(self._sums.pop(key, 0), amount):
            self._sums[key] = total


class _Replay:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._windows: dict[tuple[str, str], _Window] = {}
        self._unspent = _Window(_LONGEST_TURN)
        # By rule (None for all together) and action (None for in shadow).
        self._counts: Counter[tuple[str | None, Action | None]] = Counter()

    def judge(self, call: RecordedCall) -> Verdict:
        tier_of = self._policy.external_tier if call.external else self._policy.tier
        tier = tier_of(call.proposal.tool, call.proposal.risk_tier)
        proposal = replace(call.proposal, risk_tier=tier)
        earlier = {}
        for total in self._policy.totals(proposal.tool):
            if share := total.contribution(proposal):
                key = proposal.tenant, total.rule
                window = self._windows.setdefault(key, _Window(total.within))
                in_turn = repr((call.turn, total.rule, share.key))
                unspent = self._unspent.sum(in_turn, call.at)
                earlier[total.rule] = EXACT.add(window.sum(share.key, call.at), unspent)
                if call.counts:
                    window.add(share, call.at)
                elif call.turn:
                    self._unspent.add(Contribution(in_turn, share.amount), call.at)
        verdict = self._policy.judge(proposal, earlier)
        for action, matches in ((verdict.action, verdict.matches), (None, verdict.shadowed)):
            if matches:
                self._counts.update([(None, action), *((m.name, action) for m in matches)])
        return verdict

    def names(self) -> set[str]:
        matched = {name for name, _ in self._counts if name}
        return matched | {rule.name for rule in self._policy.rules}

    def rates(self, rule: str | None, weeks: float) -> Rates:
        return Rates(
            *(self._counts[rule, kind] / weeks for kind in (Action.ASK, Action.DENY, None))
        )
