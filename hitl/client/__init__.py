"""The `@gated` decorator, and clients for the HTTP API. None of it imports the server's code."""

import sys

from hitl.client import errors
from hitl.client._clients import AsyncClient, Client
from hitl.client._decorator import Ran, gated, idempotency_key
from hitl.client._gate import AlreadyRan, Pending, Refused

__all__ = [
    "AlreadyRan",
    "AsyncClient",
    "Client",
    "Pending",
    "Ran",
    "Refused",
    "errors",
    "gated",
    "idempotency_key",
]

# Pickles and checkpoints store these classes by module path, so those paths must never change.
_STORED_PATHS = {AlreadyRan: "_stops", Pending: "_stops", Refused: "_stops", Ran: "_running"}
for _class, _path in _STORED_PATHS.items():
    sys.modules[f"{__name__}.{_path}"] = sys.modules[_class.__module__]
    _class.__module__ = f"{__name__}.{_path}"
