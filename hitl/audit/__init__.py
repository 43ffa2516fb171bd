"""The append-only record of who did what."""

from hitl.audit.erasure import PURGED
from hitl.audit.events import Event
from hitl.audit.trail import SYSTEM, Actor, SignIn, load_values, record

__all__ = ["PURGED", "SYSTEM", "Actor", "Event", "SignIn", "load_values", "record"]
