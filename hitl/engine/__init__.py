"""The use cases, which are the only code that changes a workflow's state.

Each is one transaction: it locks the workflow (`core`), changes calls and reviews (`transitions`),
and works out the next step (`settle`). Channels are reached only through jobs (`notifications`).
"""

from hitl.engine.core import Engine

__all__ = ["Engine"]
