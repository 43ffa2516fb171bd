"""Previews params for a row of a list, where many must be previewed quickly."""

import json
from functools import lru_cache
from typing import Any

from hitl.previews.model import RenderedPreview
from hitl.previews.render import render_preview
from hitl.text import to_json

# Parsing SQL is slow, so longer params are previewed only on the review's own page.
_MAX_CHARS = 1000


def preview_short_params(params: dict[str, Any]) -> RenderedPreview | None:
    """Returns the preview of masked params, or None if they are too long for a list."""
    text = to_json(params)
    return _render_cached(text) if len(text) <= _MAX_CHARS else None


def summarize_short_params(params: dict[str, Any]) -> str:
    """Returns the summary that a list shows for masked params, which may be empty."""
    return (preview_short_params(params) or RenderedPreview()).summary


@lru_cache(maxsize=1024)  # A list that is open in a browser reloads every few seconds.
def _render_cached(params_json: str) -> RenderedPreview:
    return render_preview(json.loads(params_json))
