"""Which server a client talks to, and as whom."""

import json
import os
import re
import ssl
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

import httpx2

from hitl.errors import ConfigError

RETRIES, TIMEOUT = 2, 10

_DEV_FILE = Path(".hitl/dev.json")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class Target:
    url: str
    token: str = field(repr=False)
    retries: int
    timeout: float

    @classmethod
    def find(
        cls,
        url: str | None = None,
        token: str | None = None,
        retries: int = RETRIES,
        timeout: float = TIMEOUT,
    ) -> Self:
        url = url or os.environ.get("HITL_URL", "")
        token = (token or os.environ.get("HITL_TOKEN", "")).strip()
        if not (url and token):
            url, token = _completed_by_dev(url, token)
        url = plain_url(url)
        if not token:
            raise ConfigError("HITL_TOKEN is not set. `hitl token create --role agent` makes one.")
        if not re.fullmatch(r"[!-~]+", token):
            raise ConfigError("HITL_TOKEN is not a token. `hitl token create` prints one.")
        return cls(url, token, retries, timeout)

    def http_options(self) -> dict[str, Any]:
        return {
            "base_url": f"{self.url}/v1/agent",
            "headers": {"Authorization": f"Bearer {self.token}"},
            "trust_env": httpx2.URL(self.url).host not in _LOOPBACK,
            "verify": _tls(),
            # Less than gunicorn keeps one, or a claim could be lost on a closing connection.
            "limits": httpx2.Limits(keepalive_expiry=1),
        }


def plain_url(url: str) -> str:
    """Without a password, which would be shown in errors, and sent in place of the token."""
    advice = (
        "Set it to where `hitl web` answers, like http://127.0.0.1:8000, "
        "or run `hitl dev` in this folder."
    )
    if not url.strip():
        raise ConfigError(f"HITL_URL is not set. {advice}")
    try:
        parts = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        parts = httpx2.URL()
    if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.fragment:
        raise ConfigError(f"HITL_URL is not a web address. {advice}")
    return str(parts.copy_with(userinfo=b"")).rstrip("/")


def _completed_by_dev(url: str, token: str) -> tuple[str, str]:
    """By a `hitl dev` that runs in this folder. Its token goes to no other server."""
    try:
        dev = json.loads(_DEV_FILE.read_bytes())
        dev_url, dev_token = dev["env"]["HITL_URL"], dev["tokens"]["agent"]
    except (OSError, ValueError, LookupError, TypeError):
        return url, token
    return (dev_url, token or dev_token) if url.rstrip("/") in ("", dev_url) else (url, token)


@cache
def _tls() -> ssl.SSLContext:
    """Loading the certificates takes longer than most requests."""
    return httpx2.create_ssl_context()
