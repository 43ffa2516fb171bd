"""Places and releases holds, which stop calls from starting. Reviewers can still decide."""

from hitl import audit
from hitl.engine.restores import recovery_advice
from hitl.errors import Conflict, NotFound
from hitl.records import holds
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store.database import Database
from hitl.store.tables import HoldRow


def hold(
    database: Database, actor: audit.Actor, *, tenant: str | None, tool: str | None, reason: str
) -> HoldRow:
    """Places a hold. A `tenant` or a `tool` of None means every tenant or every tool."""
    with database.transaction() as tx:
        placed = holds.place(tx, tenant, tool, reason, actor.name)
        scope = {"held_tenant": tenant or "*", "tool": tool or "*", "reason": reason}
        audit.record(tx, audit.Event.HOLD_PLACED, actor, tenant or DEFAULT_TENANT, **scope)
    return placed


def release(
    database: Database, actor: audit.Actor, *, tenant: str | None, tool: str | None
) -> HoldRow:
    """Lifts the hold with exactly this scope. Each call is checked again before it starts."""
    with database.transaction() as tx:
        lifted = holds.lift(tx, tenant, tool)
        if lifted is None and not (tenant or tool) and (recovery := holds.for_recovery(tx)):
            why = recovery.reason
            raise Conflict(f"{why} `hitl release` does not lift that hold. {recovery_advice(why)}")
        if lifted is None:
            raise NotFound("There is no hold with that scope. `hitl hold --list` shows them.")
        scope = {"held_tenant": tenant or "*", "tool": tool or "*"}
        audit.record(tx, audit.Event.HOLD_RELEASED, actor, tenant or DEFAULT_TENANT, **scope)
    return lifted
