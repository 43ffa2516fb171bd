"""Defines what every use case works with: the engine, a locked workflow and the channels' hooks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa
from structlog.contextvars import bind_contextvars

from hitl import audit, jobs, masks, tracing
from hitl.app import AnyTool, App
from hitl.engine import restores
from hitl.errors import Conflict, Forbidden, InvalidInput, NotFound
from hitl.identity import roster as roster_identity
from hitl.logs import log
from hitl.policy import Policies, Policy, Roster
from hitl.records import forks, reviews, search_text, workflows
from hitl.store.database import Database
from hitl.store.tables import CallRow, WorkflowRow
from hitl.store.tables.base import SafeText
from hitl.store.transaction import Tx

_JOB_KEY = sa.cast(sa.bindparam("key", type_=SafeText), sa.BigInteger)


class ChannelHooks:
    """What the engine asks of each channel, inside its own transactions and in any process.

    The engine knows the channels only through these methods, which do nothing by default.
    """

    @classmethod
    def shown_review_ids(cls) -> sa.Select[str] | None:
        """Returns a query for the reviews that this channel shows, and must hear of as they end."""
        return None

    @classmethod
    def before_commit(cls, locked: "WorkflowTx", recorded: Sequence["RecordedEvent"]) -> None:
        """Writes the rows that must be committed together with a transaction's audit events."""

    @classmethod
    def allow_another_reminder(cls, tx: Tx, review_id: str) -> None:
        """Forgets that this review's reviewers have been reminded."""

    @classmethod
    def erase_reviews(cls, tx: Tx, review_ids: Sequence[str]) -> None:
        """Erases what this channel has stored about these reviews, for a purge."""

    @classmethod
    def erase_workflows(cls, tx: Tx, workflows: Sequence[WorkflowRow]) -> None:
        """Erases what else this channel has stored about these workflows, as a purge ends."""


Channels = tuple[type[ChannelHooks], ...]


@dataclass(frozen=True)
class Engine:
    """What the use cases need. Build one with `hitl.runtime.wiring.build_engine`."""

    database: Database
    app: App
    policies: Policies
    lease: timedelta
    channels: Channels

    def __post_init__(self) -> None:
        self.database.restore_check = restores.check

    @property
    def grace(self) -> timedelta:
        """How long after its deadline a call's result may still be on its way."""
        return self.lease

    @contextmanager
    def lock(
        self, which: workflows.WorkflowKey, missing: str | None = None
    ) -> Iterator["WorkflowTx"]:
        """A transaction that holds one workflow's lock. `missing` names what was looked for."""
        with self.database.transaction() as tx:
            workflow = workflows.lock(tx, which)
            if workflow is None:
                raise NotFound(missing and f"There is no {missing}.")
            locked = WorkflowTx(self, tx, workflow)
            yield locked
        locked.log_events()

    def tool(self, workflow: WorkflowRow, name: str) -> AnyTool | None:
        """Today's version of a tool, if the workflow's agent still has it."""
        agent = None if workflow.external else self.app.agents.get(workflow.agent or "")
        return self.app.tools[name] if agent and name in agent.tool_names else None


class RecordedEvent(NamedTuple):
    event: audit.Event
    call_id: str | None
    approval_id: str | None


class WorkflowTx:
    """One workflow, under its lock."""

    def __init__(self, engine: Engine, tx: Tx, workflow: WorkflowRow) -> None:
        self.engine = engine
        self.tx = tx
        self.workflow = workflow
        self.audit_refusal: Callable[[WorkflowTx], None] | None = None
        """Records the refusal that rolled this transaction back, in the one that it is given."""
        self._events: list[RecordedEvent] = []
        self._waits: list[tuple[str, datetime, tracing.Attributes]] = []
        tx.before_commit.append(self._call_channel_hooks)
        bind_contextvars(workflow_id=workflow.workflow_id, trace_id=workflow.trace_id)
        about = {"hitl.workflow_id": workflow.workflow_id, "hitl.tenant": workflow.tenant}
        tracing.join_trace(workflow.trace_id, workflow.traceparent, about)

    @cached_property
    def policy(self) -> Policy:
        return self.engine.policies.for_tenant(self.workflow.tenant)

    @cached_property
    def roster(self) -> Roster:
        return roster_identity.read(self.tx, self.policy)

    @property
    def claim_by(self) -> datetime | None:
        """When an external call that needs no approval lapses, if it is ready as of now."""
        within = self.policy.default_timers.start_within
        return self.tx.now + within if self.workflow.external else None

    def change(self, **values: Any) -> None:
        self.workflow = workflows.change(self.tx, self.workflow, **values)

    def keep_secret(self, sensitive: list[str], *params: Any) -> None:
        """From now on, echoes of these params' sensitive values are masked."""
        found = [each for one in params for each in masks.secrets_in(one, sensitive)]
        self.learn_secrets([masks.CARD_NUMBERS, *found] if sensitive else [])

    def mask_card_numbers_if(self, handles_secrets: bool) -> None:
        """An agent can gain a sensitive tool after a workflow's start, by a deploy or a fork."""
        self.learn_secrets([masks.CARD_NUMBERS] if handles_secrets else [])

    def learn_secrets(self, found: list[str]) -> None:
        """Masks these texts here at once, and by a job in its relatives and on posted cards."""
        workflow = self.workflow
        if workflow.purged_at or set(found) <= set(workflow.secrets):
            return
        search_text.forget_prose(self.tx, workflow)
        self.change(secrets=list(dict.fromkeys([*workflow.secrets, *found])))
        kind, key = jobs.Kind.SPREAD_MASKS, str(workflow.key)
        is_needed = _is_shown_elsewhere(self.engine.channels)  # type: ignore[arg-type]
        jobs.enqueue_if(self.tx, kind, key, is_needed, tenant=workflow.tenant)

    def record(
        self,
        event: audit.Event,
        call: CallRow | reviews.Review | None = None,
        *,
        actor: audit.Actor = audit.SYSTEM,
        **details: Any,
    ) -> None:
        """Writes an audit event about the workflow, one of its calls, or a review of that call."""
        if call is not None:
            details = {"call_id": call.call_id, "approval_id": _approval_id(call)} | details
        audit.record(self.tx, event, actor, self.workflow, **details)
        self._events.append(
            RecordedEvent(event, details.get("call_id"), details.get("approval_id"))
        )

    def end_wait(self, review: reviews.Review, outcome: str) -> None:
        """The pause becomes a span, once this has committed."""
        name = "approval" if reviews.is_approval(review.review_id) else "resolution"
        about = {f"hitl.{name}_id": review.review_id, "hitl.call_id": review.call_id}
        self._waits.append((f"await {name}", review.created_at, about | {"hitl.outcome": outcome}))

    def log_events(self) -> None:
        for event, call_id, _ in self._events:
            log.info(event.value, **({"call_id": call_id} if call_id else {}))
            tracing.add_event(event.value, {"hitl.call_id": call_id} if call_id else {})
        for name, since, about in self._waits:
            tracing.record_past_span(name, since, self.tx.now, about)

    def _call_channel_hooks(self) -> None:
        if self._events:
            for channel in self.engine.channels:
                channel.before_commit(self, self._events)


def shown_review_ids(channels: Channels) -> sa.ColumnElement[str]:
    """Returns a column that has the id of every review that any of these channels shows."""
    queries = [query for each in channels if (query := each.shown_review_ids()) is not None]
    return sa.union_all(*queries).subquery().c[0]


def shown_reviews_of(channels: Channels, workflow_keys: Collection[Any]) -> sa.Select[str]:
    """Returns a query for the ids of these workflows' reviews that any channel shows."""
    shown = shown_review_ids(channels)
    return sa.select(shown).where(shown.in_(reviews.ids_in_workflows(workflow_keys))).distinct()


@cache
def _is_shown_elsewhere(channels: Channels) -> sa.Exists:
    """Returns the SQL condition that a job's workflow has a parent, a fork or a posted card."""
    has_card = shown_reviews_of(channels, [_JOB_KEY]).exists()
    is_shown = WorkflowRow.parent_id.is_not(None) | forks.HAS_FORKS | has_card
    return sa.exists().where(WorkflowRow.key == _JOB_KEY, is_shown)


def _approval_id(subject: CallRow | reviews.Review) -> str | None:
    review_id: str | None = getattr(subject, "review_id", None)
    if review_id is None:
        return getattr(subject, "approval_id", None)
    return review_id if reviews.is_approval(review_id) else None


REFUSALS = (Forbidden, Conflict, InvalidInput)
