"""Shows reviewers what a call will change, from its params and its tool's preview hook.

Nothing here reads a database except `migration`, which users call from their own hooks.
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
from hitl.previews.short import preview_short_params, summarize_short_params

__all__ = [
    "DiffLine",
    "DiffMark",
    "FieldChange",
    "MailPreview",
    "RenderedPreview",
    "StatementPreview",
    "diff_values",
    "preview_short_params",
    "render_preview",
    "summarize_short_params",
]
