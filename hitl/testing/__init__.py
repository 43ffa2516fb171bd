"""Test your agents and your policy against the real engine, with the `hitl` pytest fixture."""

from importlib import import_module
from typing import TYPE_CHECKING

from hitl.testing.script import call, say

if TYPE_CHECKING:
    from hitl.testing.harness import Harness

__all__ = ["Harness", "call", "say"]


def __getattr__(name: str) -> object:
    # The import is lazy, since pytest loads this package in every project that has it installed.
    if name in __all__:
        return getattr(import_module("hitl.testing.harness"), name)
    raise AttributeError(f"module 'hitl.testing' has no attribute {name!r}")
