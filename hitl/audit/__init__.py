"""The append-only record of who did what."""

from hitl.audit.events import Event
from hitl.audit.trail import SYSTEM, Actor, record, with_values

__all__ = ["SYSTEM", "Actor", "Event", "record", "with_values"]
