"""The audit trail: the append-only record of who did what.

`trail` writes and reads events, `seals` signs them in batches, and `verify` checks the database
or an `export` against the seals.
"""

from hitl.audit.erasure import PURGED
from hitl.audit.events import Event
from hitl.audit.trail import SYSTEM, Actor, SignIn, load_values, record

__all__ = ["PURGED", "SYSTEM", "Actor", "Event", "SignIn", "load_values", "record"]
