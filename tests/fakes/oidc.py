"""A real OpenID Connect provider, oidc-provider-mock. It pins an authlib of its own."""

import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
import pytest

from hitl.embedded.ports import LOOPBACK, free_port
from hitl.embedded.programs import cache
from tests.programs import require
from tests.waiting import wait_until

PACKAGES = ("oidc-provider-mock==0.3.4", "authlib==1.5.2")


@dataclass(frozen=True)
class Provider:
    issuer: str
    http: httpx2.Client

    @property
    def settings(self):
        return {
            "hitl_oidc_issuer": self.issuer,
            "hitl_oidc_client_id": "hitl",
            "hitl_oidc_client_secret": "client-s3cret",
        }

    def add_user(self, subject, **claims):
        self.http.put(f"{self.issuer}/users/{subject}", json=claims).raise_for_status()

    def answer(self, authorization_url, **form):
        """Sends its form, with `sub` or `action="deny"`. Returns where it sends the browser."""
        answer = self.http.post(authorization_url, data=form)
        assert answer.is_redirect, answer.text
        return answer.headers["Location"]


@contextmanager
def running_provider():
    port = free_port()
    command = [_installed(), "--port", str(port)]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        httpx2.Client(trust_env=False, timeout=30) as http,
    ):
        provider = Provider(f"http://{LOOPBACK}:{port}", http)

        def answers():
            assert process.poll() is None, f"{command} ended."
            try:
                return http.get(f"{provider.issuer}/.well-known/openid-configuration").is_success
            except httpx2.TransportError:
                return False

        try:
            wait_until(answers, 60)
            yield provider
        finally:
            process.kill()


def _installed():
    """Failing that the test is skipped, or in CI it fails."""
    __tracebackhide__ = True
    home = cache() / "-".join(PACKAGES).replace("==", "-")
    program, finished = home / "bin/oidc-provider-mock", home / "installed"
    home.parent.mkdir(parents=True, exist_ok=True)
    with home.with_name(f"{home.name}.lock").open("w") as lock:  # Other test processes may be here.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if finished.exists() and (home / "bin/python").exists():
            return program
        uv = [require("uv"), "--quiet"]
        for step in (
            ["venv", "--clear", "--python", sys.executable, home],
            ["pip", "install", "--compile-bytecode", "--python", home / "bin/python", *PACKAGES],
        ):
            done = subprocess.run([*uv, *step], capture_output=True, text=True)
            if done.returncode:
                give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
                give_up(
                    f"This test needs oidc-provider-mock. Let uv reach PyPI, and it is installed "
                    f"into {home}. Our own attempt ended: {done.stderr.strip()}"
                )
        finished.touch()
    return program
