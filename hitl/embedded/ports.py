"""Finds free loopback ports for local servers."""

import secrets
import socket

from hitl.errors import ConfigError

LOOPBACK = "127.0.0.1"

# These ports lie below the ephemeral range, so an outgoing connection cannot take a port before
# its server binds it, or while that server restarts.
_PORTS = range(15_000, 32_000)
_ATTEMPTS = 100


def free_port() -> int:
    """Returns a loopback port that nothing is using now."""
    for _ in range(_ATTEMPTS):
        if is_free(port := secrets.choice(_PORTS)):
            return port
    raise ConfigError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on {LOOPBACK}.")


def is_free(port: int) -> bool:
    """Returns whether a server could listen on the port. Closing connections do not block it."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True
