"""The HTTP API from Python. It imports neither Celery nor SQLAlchemy."""

from hitl.client import errors
from hitl.client._clients import AsyncClient, Client
from hitl.client._gated import gated
from hitl.client._running import Ran, idempotency_key
from hitl.client._stops import AlreadyRan, Pending, Refused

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
