"""An approval gate for Claude agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from hitl.errors import NotExecuted

if TYPE_CHECKING:
    from hitl.app import App, Preview, ToolContext
    from hitl.previews.migration import migration_preview

__all__ = ["App", "NotExecuted", "Preview", "ToolContext", "migration_preview"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `hitl --help` does not wait for pydantic.
    if name in __all__:
        home = "hitl.previews.migration" if name == "migration_preview" else "hitl.app"
        return getattr(import_module(home), name)
    raise AttributeError(f"module 'hitl' has no attribute {name!r}")
