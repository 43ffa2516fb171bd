"""The HTTP API from Python. It imports neither Celery nor SQLAlchemy."""

from hitl.client import errors
from hitl.client._clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client", "errors"]
