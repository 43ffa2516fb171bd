"""The use cases, a file each.

Each locks the workflow, applies guarded transitions, calls `settle()` and commits. Only `settle()`
pauses, resumes or skips siblings, and channels are reached only through job rows.
"""

from hitl.engine.core import Engine

__all__ = ["Engine"]
