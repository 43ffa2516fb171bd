"""An approval gate for Claude agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from hitl.errors import NotExecuted, SandboxError

if TYPE_CHECKING:
    from hitl.app import App, Preview, ToolContext
    from hitl.previews.migration import migration_preview
    from hitl.sandbox import Sandbox, SandboxResult, run_python, run_shell

__all__ = [
    "App",
    "NotExecuted",
    "Preview",
    "Sandbox",
    "SandboxError",
    "SandboxResult",
    "ToolContext",
    "migration_preview",
    "run_python",
    "run_shell",
]

_LAZY_EXPORTS = {
    "hitl.app": ("App", "Preview", "ToolContext"),
    "hitl.previews.migration": ("migration_preview",),
    "hitl.sandbox": ("Sandbox", "SandboxResult", "run_python", "run_shell"),
}


def __getattr__(name: str) -> object:
    # These names are imported on first use, so that `hitl --help` does not wait for pydantic.
    for module, names in _LAZY_EXPORTS.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'hitl' has no attribute {name!r}")
