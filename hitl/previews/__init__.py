"""Shows what a call will change, from its tool's preview and from its params.

All of it is pure but `migration`, which users call from their hooks.
"""

from hitl.previews.depicting import depict
from hitl.previews.differences import compare
from hitl.previews.model import Change, Depiction, Line, Mail, Mark, Statement

__all__ = ["Change", "Depiction", "Line", "Mail", "Mark", "Statement", "compare", "depict"]
