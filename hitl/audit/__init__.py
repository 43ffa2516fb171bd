"""The append-only record of who did what."""

from hitl.audit.events import Event
from hitl.audit.trail import SYSTEM, Actor, SignIn, record, with_values

__all__ = ["SYSTEM", "Actor", "Event", "SignIn", "record", "with_values"]
