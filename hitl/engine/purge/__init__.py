"""Erases the contents of finished workflows, and keeps the record of who allowed what."""

from hitl.engine.purge.purging import Fate, Purge

__all__ = ["Fate", "Purge"]
