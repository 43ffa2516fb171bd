"""A real OpenID Connect provider, oidc-provider-mock. It pins an authlib of its own."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2

from hitl.embedded.ports import LOOPBACK, free_port
from tests.programs import from_pypi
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
    command = [from_pypi("oidc-provider-mock", *PACKAGES), "--port", str(port)]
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
