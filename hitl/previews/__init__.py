"""Shows what a call will change, from its tool's preview and from its params.

All of it is pure but `migration`, which users call from their hooks.
"""

from hitl.previews.diff import diff_values
from hitl.previews.model import (
    DiffLine,
    DiffMark,
    FieldChange,
    MailPreview,
    RenderedPreview,
    StatementPreview,
)
from hitl.previews.render import render_preview

__all__ = [
    "DiffLine",
    "DiffMark",
    "FieldChange",
    "MailPreview",
    "RenderedPreview",
    "StatementPreview",
    "diff_values",
    "render_preview",
]
