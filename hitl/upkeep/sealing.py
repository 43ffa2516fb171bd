"""Beat's part in the audit trail: it seals, and leaves the copying to a worker."""

from collections.abc import Callable

from hitl.audit import keys
from hitl.audit.copies import open_copy
from hitl.audit.seals import Sealer
from hitl.settings import Settings
from hitl.store.database import Database
from hitl.telemetry import log
from hitl.upkeep import copying


def sealing(database: Database, settings: Settings) -> Callable[[], None]:
    """Gives what takes one turn. A malformed setting is refused now, not at the next audit."""
    keys.trusted(settings)
    copy = open_copy(settings.hitl_audit_copy) if settings.hitl_audit_copy else None
    signer = keys.signer(settings)
    if signer is None:
        log.warning("audit.not_sealing", fix="Set HITL_AUDIT_KEY or HITL_SECRET_KEY.")
        return lambda: None
    log.info("audit.sealing", public_key=signer.key)
    sealer = Sealer(database, signer)

    def turn() -> None:
        sealer.seal()
        if copy:
            with database.transaction() as tx:
                copying.schedule(tx, copy.place)

    return turn
