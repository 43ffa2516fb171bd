"""Remembers the messages and forks that were asked for under an `Idempotency-Key`."""

from dataclasses import dataclass

import sqlalchemy as sa

from hitl.errors import Conflict
from hitl.store.tables import IdempotencyKeyRow, WorkflowRow
from hitl.store.transaction import Tx
from hitl.text import digest_of


@dataclass(frozen=True)
class IdempotentRequest:
    """A request to a workflow that may be a repeat. Use it only under that workflow's lock."""

    workflow: WorkflowRow
    action: str
    key: str | None
    body: object

    def earlier_answer(self, tx: Tx) -> str | None:
        """Returns the workflow id from an earlier request with the same idempotency key, if any."""
        if self.key is None:
            return None
        earlier = tx.first(sa.select(IdempotencyKeyRow).filter_by(**self._identity))
        if earlier and earlier.body_digest != digest_of(self.body):
            raise Conflict(
                f"This Idempotency-Key was used for a {self.action} with another body. "
                "Use a new key.",
                code="id_in_use",
            )
        return earlier.workflow_id if earlier else None

    def remember(self, tx: Tx, workflow_id: str) -> None:
        if self.key is not None:
            answer = {"body_digest": digest_of(self.body), "workflow_id": workflow_id}
            tx.append(IdempotencyKeyRow, **self._identity, **answer)

    @property
    def _identity(self) -> dict[str, object]:
        return {"workflow_key": self.workflow.key, "key_digest": digest_of([self.action, self.key])}
