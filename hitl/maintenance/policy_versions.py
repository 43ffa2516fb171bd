"""Records each change of the policy in force once, and tells the default group of it.

Every process reports with its heartbeat. They do not all change at the same moment, and in a deploy
old and new ones run side by side. So a version is recorded when the first process takes it, and an
older one again only when it is taken anew, or when no live process has the latest any more.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from hitl import alerts, audit
from hitl.channels.webhook.events import queue_policy_change
from hitl.identity import roster
from hitl.logs import log
from hitl.policy import Policies, Policy
from hitl.policy.diff import PolicyDiff, diff_snapshots, policy_snapshot
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store.tables import PolicyVersionRow, RotationRow
from hitl.store.transaction import Tx
from hitl.text import digest_of, shorten

_LOCK = sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext("hitl.policy_versions")))
_LATEST_SEQS = sa.select(sa.func.max(PolicyVersionRow.seq)).group_by(PolicyVersionRow.tenant)
_LATEST = sa.select(PolicyVersionRow.tenant, PolicyVersionRow.seq, PolicyVersionRow.digest).where(
    PolicyVersionRow.seq.in_(_LATEST_SEQS.correlate(None))
)
_NOTICE_CHARS, _LINE_CHARS = 8000, 1000


def by_tenant(policies: Policies) -> dict[str, Policy]:
    """A single file serves every tenant, and is recorded under the default one."""
    return {tenant or DEFAULT_TENANT: policy for tenant, policy in policies.all().items()}


def would_change(tx: Tx, policies: Policies) -> bool:
    """Whether these policies differ from the ones last recorded, if there are any."""
    recorded = {tenant: row.digest for tenant, row in _latest(tx).items() if row.digest}
    return bool(recorded) and recorded != _digests(by_tenant(policies))


class LiveProcesses(NamedTuple):
    """The processes whose heartbeats are recent."""

    others: Sequence[Mapping[str, str]]
    """For each of the others, the digests of its policies by tenant."""
    includes_us: bool


@dataclass(frozen=True)
class ReportedVersions:
    """What one process has reported so far. Keep the result of `report` only once it commits."""

    held: Mapping[str, Policy]
    change_number: int
    """Of the last change in `Policies.changes` that is part of `held`."""
    seqs: Mapping[str, int] | None = None
    """By tenant, the recorded version that it had come to. It is None before the first report."""

    @classmethod
    def at_start(cls, policies: Policies) -> Self:
        number = max((change.number for change in policies.changes()), default=0)
        return cls(by_tenant(policies), number)

    @property
    def digests(self) -> dict[str, str]:
        return _digests(self.held)

    def is_behind(self, policies: Policies) -> bool:
        return any(each.number > self.change_number for each in policies.changes())

    def report(self, tx: Tx, policies: Policies, read_live: Callable[[], LiveProcesses]) -> Self:
        """Records what is new. The caller then stores `digests` in its heartbeat."""
        changes = [each for each in policies.changes() if each.number > self.change_number]
        latest = _latest(tx)
        recorded = {tenant: row.digest for tenant, row in latest.items() if row.digest}
        if not changes and recorded == self.digests:
            return replace(self, seqs={tenant: row.seq for tenant, row in latest.items()})

        tx.execute(_LOCK)
        elsewhere, was_alive = read_live()
        seqs = _start(tx, self.held, elsewhere) if self.seqs is None else dict(self.seqs)
        held = dict(self.held)
        for _, name, policy in changes:
            tenant = name or DEFAULT_TENANT
            held[tenant] = policy
            caught_up = _find(tx, tenant, policy.digest, after=seqs.get(tenant, 0))
            seqs[tenant] = caught_up or _record(tx, tenant, policy)
        digests = _digests(held)
        for tenant, row in _latest(tx).items():
            is_abandoned = all(each.get(tenant) != row.digest for each in elsewhere)
            # Just after an outage of the database, every other process would seem to be gone.
            if row.digest == digests.get(tenant) or (is_abandoned and was_alive):
                seqs[tenant] = _record(tx, tenant, held.get(tenant))
        number = changes[-1].number if changes else self.change_number
        return replace(self, held=held, change_number=number, seqs=seqs)


def _start(
    tx: Tx, held: Mapping[str, Policy], elsewhere: Sequence[Mapping[str, str]]
) -> dict[str, int]:
    """A process that starts with what a live one already has brings no change."""
    latest, digests, seqs = _latest(tx), _digests(held), {}
    for tenant in sorted(held.keys() | latest.keys()):
        digest = digests.get(tenant)
        if not latest:  # The first policy of all replaces none.
            seqs[tenant] = _insert(tx, tenant, held[tenant]).seq
        elif any(each.get(tenant) == digest for each in elsewhere):
            seqs[tenant] = _find(tx, tenant, digest, after=0) or 0
        else:
            seqs[tenant] = _record(tx, tenant, held.get(tenant))
    return seqs


def _digests(policies: Mapping[str, Policy]) -> dict[str, str]:
    return {tenant: policy.digest for tenant, policy in policies.items()}


def _latest(tx: Tx) -> dict[str, Any]:
    return {row.tenant: row for row in tx.execute(_LATEST)}


def _find(tx: Tx, tenant: str, digest: str | None, *, after: int) -> int | None:
    same = sa.select(PolicyVersionRow.seq).filter_by(tenant=tenant, digest=digest)
    # With no place in the history yet, the newest match is the one that is meant.
    order = PolicyVersionRow.seq.asc() if after else PolicyVersionRow.seq.desc()
    return tx.value(same.where(PolicyVersionRow.seq > after).order_by(order).limit(1))


def _record(tx: Tx, tenant: str, policy: Policy | None) -> int:
    """Makes this the tenant's latest version, unless it is that already, and returns its `seq`."""
    theirs = sa.select(PolicyVersionRow).filter_by(tenant=tenant)
    old = tx.first(theirs.order_by(PolicyVersionRow.seq.desc()).limit(1))
    if old and old.digest == (policy.digest if policy else None):
        return old.seq
    new = _insert(tx, tenant, policy)
    differences = diff_snapshots(old.outline if old else {}, new.outline)
    data: dict[str, Any] = {
        "policy_digest": new.digest,
        "previous_digest": old.digest if old else None,
        "loosened": differences.loosened,
        "other": differences.other,
    }
    audit.record(tx, audit.Event.POLICY_CHANGED, audit.SYSTEM, tenant, **data)
    log.info(audit.Event.POLICY_CHANGED.value, tenant=tenant, policy_digest=new.digest)
    _tell_groups(tx, old, new, differences)
    if policy:
        queue_policy_change(tx, policy, tenant, data)
    return new.seq


def _insert(tx: Tx, tenant: str, policy: Policy | None) -> PolicyVersionRow:
    values: dict[str, Any] = {"digest": None, "outline": {}, "audience": {}}
    if policy:
        group = policy.groups[policy.default_requirement.group]
        audience = {
            "slack_channel": group.slack_channel,
            "members": list(group.members) if group.email else [],
            "rotation": digest_of(group.on_call) if group.email and group.on_call else None,
        }
        values = {"digest": policy.digest, "outline": policy_snapshot(policy), "audience": audience}
    added = sa.insert(PolicyVersionRow).values(tenant=tenant, **values)
    return tx.one(added.returning(PolicyVersionRow))


def _tell_groups(
    tx: Tx, old: PolicyVersionRow | None, new: PolicyVersionRow, differences: PolicyDiff
) -> None:
    """The former default group is told too, or one edit could replace it and go unnoticed."""
    whose = "" if new.tenant == DEFAULT_TENANT else f" of {new.tenant}"
    title, detail = f"The policy{whose} has changed", _notice(differences)
    channel, people = _reach(tx, new)
    alerts.notify(tx, new.tenant, title, detail, slack_channel=channel, recipients=people)
    old_channel, old_people = _reach(tx, old) if old else (None, set())
    missed_channel = old_channel if old_channel != channel else None
    if missed_channel or old_people - people:
        alerts.notify(
            tx,
            new.tenant,
            title,
            detail,
            slack_channel=missed_channel,
            recipients=old_people - people,
        )


def _reach(tx: Tx, version: PolicyVersionRow) -> tuple[str | None, set[str]]:
    """Returns the Slack channel of a version's default group, and those of it who get mail."""
    people = set(version.audience.get("members", ()))
    if source_digest := version.audience.get("rotation"):
        rotation = tx.first(sa.select(RotationRow).filter_by(source_digest=source_digest))
        people |= roster.on_call_now(tx, rotation)
    return version.audience.get("slack_channel"), people


def _notice(differences: PolicyDiff) -> str:
    sections = {
        "These may let more through:": differences.loosened,
        "Other changes:"
        if differences.loosened
        else "None of these loosens it:": differences.other,
    }
    lines = [
        line
        for heading, sentences in sections.items()
        if sentences
        for line in (heading, *(f"• {shorten(each, _LINE_CHARS)}" for each in sentences))
    ]
    text = "\n".join(lines) or "It is written differently, but means the same."
    if len(text) > _NOTICE_CHARS:
        text = text[:_NOTICE_CHARS].rpartition("\n")[0] + "\nThere are more changes than fit here."
    return f"{text}\nThe audit trail has it in full: hitl audit export --event policy.changed"
