"""What a run leaves behind for the checks: what was planned, done, witnessed and stored."""

from dataclasses import dataclass, field

_EVENTS = """
    SELECT call_id, event, extract(epoch FROM at)::float AS at, data FROM hitl.audit_events
    WHERE event IN ('call.started', 'call.unknown', 'call.retried') AND via = 'SYSTEM'
       OR event = 'workflow.recovered'
    ORDER BY seq
"""
# An edit is kept as the first vote on the approval that it makes.
_VOTES = """
    SELECT CASE decision WHEN 'EDITED' THEN follows ELSE approval_id END, approver, decision
    FROM hitl.decisions JOIN hitl.approvals ON review_id = approval_id
"""
_DRAWS = "SELECT call_id, approval_id FROM hitl.budget_draws JOIN hitl.budgets USING (budget_id)"
_MISCOUNTED = """
    SELECT budget_id FROM hitl.budgets LEFT JOIN hitl.budget_draws USING (budget_id)
    GROUP BY budgets.budget_id
    HAVING (calls_used, total_used) <> (count(call_id), coalesce(sum(amount), 0))
"""


@dataclass
class LostAttempt:
    """An attempt that left no result: its call became UNKNOWN or, if idempotent, was retried."""

    call_id: str
    started_at: float
    noticed_at: float


@dataclass
class Orphan:
    """A job whose worker went quiet."""

    seen: dict = field(default_factory=dict)
    """By how often it had been republished: the first and the last time that it was seen so."""
    lapsed: bool = False


@dataclass
class Loss:
    """What the database forgot: everything between a backup and its restore."""

    began: float
    ended: float | None = None
    is_sent_again: bool = False
    """Callers have started the forgotten workflows again."""

    def overlaps(self, since, until):
        return since <= self.ended and until >= self.began


@dataclass
class Record:
    orders: dict
    """By name."""
    ledger: list = field(default_factory=list)
    votes: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    orphans: list = field(default_factory=list)
    lost_attempts: list = field(default_factory=list)
    stored_votes: set = field(default_factory=set)
    losses: list = field(default_factory=list)
    doubted: set = field(default_factory=set)
    """The calls that `hitl recover` sent to a person."""
    repeats: set = field(default_factory=set)
    """The orders that were asked for again after a restore, and rejected as done already."""
    stored_approvals: set = field(default_factory=set)
    calls: dict = field(default_factory=dict)
    """By order: the call's id, status and reason."""
    told: dict = field(default_factory=dict)
    """By order: the tool result that the model got."""
    draws: dict = field(default_factory=dict)
    """By call: the approval that granted the budget of which the call holds a share."""
    miscounted: list = field(default_factory=list)
    """The budgets whose used figures are not the sums of their draws."""
    starts: dict = field(default_factory=dict)
    """By call: when each attempt that the database remembers was started."""
    stuck: dict = field(default_factory=dict)
    surprises: list = field(default_factory=list)
    seconds: float = 0
    slowest: float = 0

    def read(self, world):
        self.ledger, self.told = world.cluster.ledger(), world.told
        self.stored_votes = set(map(tuple, world.cluster.sql(_VOTES)))
        calls = world.cluster.sql(
            "SELECT params ->> 'order', call_id, status, reason FROM hitl.calls"
        )
        self.calls = {order: tuple(rest) for order, *rest in calls}
        approvals = world.cluster.sql("SELECT review_id FROM hitl.approvals")
        self.stored_approvals, self.losses = {each for (each,) in approvals}, world.losses
        self.draws = dict(map(tuple, world.cluster.sql(_DRAWS)))
        self.miscounted = [each for (each,) in world.cluster.sql(_MISCOUNTED)]
        started = {}
        for call_id, event, at, data in world.cluster.sql(_EVENTS):
            if event == "workflow.recovered":
                self.doubted.update(data["calls"])
                started |= dict.fromkeys(data["calls"])
            elif event == "call.started":
                started[call_id] = at
                self.starts.setdefault(call_id, []).append(at)
            elif started.get(call_id):  # A restore may have forgotten the start.
                self.lost_attempts.append(LostAttempt(call_id, started[call_id], at))
