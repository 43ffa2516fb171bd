"""Ports for local servers."""

import secrets
import socket

from hitl.errors import ConfigError

LOOPBACK = "127.0.0.1"

# Below the range from which systems number outgoing connections, so that none of those can take
# the port before its server binds it, or while that server restarts.
_PORTS = range(15_000, 32_000)
_ATTEMPTS = 100


def free_port() -> int:
    """A loopback port that nothing is using now."""
    for _ in range(_ATTEMPTS):
        if is_free(port := secrets.choice(_PORTS)):
            return port
    raise ConfigError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on {LOOPBACK}.")


def is_free(port: int) -> bool:
    """Whether a server could listen on it. Connections that are still closing do not count."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True
