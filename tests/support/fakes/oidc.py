"""OpenID Connect providers: npm's certified `oidc-provider`, and fakes of those that differ."""

import base64
import hashlib
import json
import secrets
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
from joserfc import jwt
from joserfc.jwk import ECKey, RSAKey

from hitl.embedded.fake_anthropic import QuietHandler, serve
from hitl.embedded.ports import LOOPBACK, free_port
from tests.support.programs import from_npm, require
from tests.support.waiting import wait_until

CLIENT_ID, CLIENT_SECRET = "hitl", "client-s3cret"
_DISCOVERY = "/.well-known/openid-configuration"


def settings_for(issuer):
    return {
        "hitl_oidc_issuer": issuer,
        "hitl_oidc_client_id": CLIENT_ID,
        "hitl_oidc_client_secret": CLIENT_SECRET,
    }


@contextmanager
def certified_provider(redirect_uri):
    """Yields its issuer. It insists on PKCE, and honours `max_age`, `prompt` and `claims`."""
    module = from_npm("oidc-provider", "9.16.1") / "lib/index.js"
    script, port = Path(__file__).with_name("oidc_provider.mjs"), free_port()
    key = json.dumps(RSAKey.generate_key(2048).as_dict(private=True))
    command = [require("node"), script, module, str(port), redirect_uri, key]
    issuer = f"http://{LOOPBACK}:{port}"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:

        def answers():
            assert process.poll() is None, f"{command} ended."
            try:
                return httpx2.get(issuer + _DISCOVERY, trust_env=False).is_success
            except httpx2.TransportError:
                return False

        try:
            wait_until(answers, 60)
            yield issuer
        finally:
            process.kill()


class FakeProvider:
    """Use it in a `with`. It sends whatever claims a user was given, and never asks again."""

    def __init__(self):
        self.users = {}
        self.key, self.codes, self.tokens = ECKey.generate_key(auto_kid=True), {}, {}
        self._stack = ExitStack()

    def __enter__(self):
        self.issuer = self._stack.enter_context(serve(type("Bound", (_Api,), {"fake": self})))
        self.settings = settings_for(self.issuer)
        return self

    def __exit__(self, *error):
        self._stack.close()

    def add_user(self, subject, **claims):
        self.users[subject] = claims

    def answer(self, authorization_url, *, sub=None, action=None):
        """Its form, with `sub` or `action="deny"`. Returns where it sends the browser."""
        asked = dict(parse_qsl(urlsplit(authorization_url).query))
        self.codes[code := secrets.token_urlsafe()] = sub, asked
        result = {"error": "access_denied"} if action == "deny" else {"code": code}
        return f"{asked['redirect_uri']}?{urlencode(result | {'state': asked['state']})}"

    def id_token_claims(self, user, asked):
        return user

    def userinfo(self, user):
        return user


class Google(FakeProvider):
    """`auth_time` and `amr` come only if `claims` asks. `max_age` and `prompt` bring no sign-in."""

    OPTIONAL = frozenset({"auth_time", "amr"})

    def id_token_claims(self, user, asked):
        withheld = self.OPTIONAL - json.loads(asked.get("claims", "{}")).get("id_token", {}).keys()
        return {name: value for name, value in user.items() if name not in withheld}

    def userinfo(self, user):
        return self.id_token_claims(user, {})


class Entra(FakeProvider):
    """No `email_verified` anywhere. `xms_edov`, if it is set up, is in the ID token alone."""

    TENANT = "11111111-2222-3333-4444-555555555555"

    def id_token_claims(self, user, asked):
        known = {name: user[name] for name in ("email", "xms_edov", "auth_time") if name in user}
        return known | {"tid": self.TENANT, "ver": "2.0", "preferred_username": user.get("email")}

    def userinfo(self, user):
        return {"email": user.get("mail", user.get("email"))}


class _Api(QuietHandler):
    fake: FakeProvider

    def do_GET(self):
        fake, path = self.fake, urlsplit(self.path).path
        if path == _DISCOVERY:
            names = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")
            about = {name: f"{fake.issuer}/{name}" for name in names}
            about["id_token_signing_alg_values_supported"] = ["ES256"]
            self.answer_json(200, about | {"issuer": fake.issuer})
        elif path == "/jwks_uri":
            self.answer_json(200, {"keys": [fake.key.as_dict(private=False)]})
        elif path == "/authorization_endpoint":
            self.answer(200, b'<form method="post"><input name="sub"></form>', "text/html")
        elif path == "/userinfo_endpoint":
            sub = fake.tokens[self.headers["Authorization"].removeprefix("Bearer ")]
            self.answer_json(200, fake.userinfo(fake.users[sub]) | {"sub": sub})
        else:
            self.answer_json(404, {})

    def do_POST(self):
        fake, form = self.fake, dict(parse_qsl(self.read_body().decode()))
        if self.path != "/token_endpoint":
            self.answer(303, b"", "text/plain", {"Location": fake.answer(self.path, **form)})
            return
        sub, asked = fake.codes.pop(form["code"])
        login = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        given = self.headers["Authorization"], challenge, form["redirect_uri"]
        if given != (f"Basic {login}", asked["code_challenge"], asked["redirect_uri"]):
            self.answer_json(400, {"error": "invalid_grant"})
            return
        now, issuer = int(time.time()), fake.issuer
        usual = {"iss": issuer, "sub": sub, "aud": CLIENT_ID, "iat": now, "exp": now + 3600}
        claims = usual | {"nonce": asked["nonce"]} | fake.id_token_claims(fake.users[sub], asked)
        id_token = jwt.encode({"alg": "ES256", "kid": fake.key.kid}, claims, fake.key)
        fake.tokens[token := secrets.token_urlsafe()] = sub
        self.answer_json(200, {"access_token": token, "token_type": "Bearer", "id_token": id_token})
