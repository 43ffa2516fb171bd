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
        port = secrets.choice(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        return port
    raise ConfigError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on {LOOPBACK}.")
