"""A real SMTP server, aiosmtpd, and the mail that it has taken."""

import asyncio
import base64
import email
import email.policy
import ipaddress
import logging
import re
import secrets
import socket
import ssl
import threading
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from urllib.parse import parse_qsl, quote

from aiosmtpd.smtp import SMTP, AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hitl.embedded.fake_anthropic import QuietHandler, serve

logging.getLogger("mail.log").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Mail:
    sender: str
    recipients: list[str]
    raw: bytes
    message: EmailMessage
    encrypted: bool

    @property
    def text(self):
        return self.message.get_body(["plain"]).get_content().replace("\r\n", "\n")

    @property
    def html(self):
        return self.message.get_body(["html"]).get_content()

    @property
    def links(self):
        return re.findall(r"https?://\S+", self.text)

    def __getitem__(self, header):
        return self.message[header]


class SmtpServer:
    """Use it in a `with`. For TLS, give it a `certificate`, and trust that in SSL_CERT_FILE."""

    def __init__(self, scheme="smtp", *, login=None, certificate=None):
        self.scheme, self.login = scheme, login
        self.mails = []
        self.refusals = {}
        """The reply to RCPT, by address."""
        self.replies = []
        """Given to the next messages, which are kept all the same, as if a reply were lost."""
        self.replaces_message_id = False
        """As Amazon SES does."""
        self.answering = threading.Event()
        """Clear it, and the server hangs at RCPT."""
        self.answering.set()
        self.hanging = 0
        self._tls = None
        if certificate:
            self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            self._tls.load_cert_chain(certificate)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]

    @property
    def url(self):
        user = f"{':'.join(quote(each, safe='') for each in self.login)}@" if self.login else ""
        return f"{self.scheme}://{user}127.0.0.1:{self.port}"

    @property
    def settings(self):
        """The arguments of `Settings` that send mail here."""
        return {"smtp_url": self.url, "hitl_mail_from": "hitl@example.com"}

    def recipients(self):
        return sorted(each for mail in self.mails for each in mail.recipients)

    def to(self, address):
        return [mail for mail in self.mails if address in mail.recipients]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: None)  # Failed handshakes.
        tls = self._tls if self.scheme == "smtps" else None
        listening = self._loop.create_server(self._session, sock=self._socket, ssl=tls)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        return self

    def __exit__(self, *error):
        self.answering.set()
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self):
        self._server.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        for session in sessions:
            session.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)

    def _session(self):
        starttls = self.scheme == "smtp+starttls"
        with warnings.catch_warnings(action="ignore"):  # It cannot tell that smtps is encrypted.
            return SMTP(
                self,
                hostname="mail.test",
                loop=self._loop,
                tls_context=self._tls if starttls else None,
                require_starttls=starttls,
                authenticator=self._authenticate,
                auth_required=bool(self.login),
                auth_require_tls=starttls,
            )

    def _authenticate(self, server, session, envelope, mechanism, given):
        right = (given.login.decode(), given.password.decode()) == self.login
        return AuthResult(success=right, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not self.answering.is_set():
            self.hanging += 1
            await self._loop.run_in_executor(None, self.answering.wait)
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        if self.replaces_message_id:
            message.replace_header("Message-ID", f"<{secrets.token_hex()}@email.amazonses.com>")
        encrypted = server.transport.get_extra_info("ssl_object") is not None
        self.mails.append(
            Mail(envelope.mail_from, envelope.rcpt_tos, envelope.content, message, encrypted)
        )
        return self.replies.pop(0) if self.replies else "250 OK"


class Microsoft365(SmtpServer):
    """Takes only XOAUTH2, with a token that `token_endpoint` has issued for client credentials."""

    MAILBOX = "hitl@example.com"

    def __init__(self, certificate):
        super().__init__("smtp+starttls", login=(self.MAILBOX,), certificate=certificate)
        self.tokens, self.token_seconds = [], 3599

    def _authenticate(self, *given):
        return AuthResult(success=False, handled=False)

    async def auth_XOAUTH2(self, server, arguments):
        given = base64.b64decode(arguments[1]).decode()
        if given in [f"user={self.MAILBOX}\1auth=Bearer {each}\1\1" for each in self.tokens]:
            return AuthResult(success=True)
        refusal = "535 5.7.3 Authentication unsuccessful"
        return AuthResult(success=False, handled=False, message=refusal)

    @contextmanager
    def token_endpoint(self):
        """Yields the settings that lead to it and to this server."""
        fake = self
        expected = {
            "grant_type": "client_credentials",
            "client_id": "mailer",
            "client_secret": "s3cret",
            "scope": "https://outlook.office365.com/.default",
        }

        class Tokens(QuietHandler):
            def do_POST(self):
                if dict(parse_qsl(self.read_body().decode())) != expected:
                    why = "AADSTS7000215: Invalid client secret provided."
                    self.answer_json(401, {"error": "invalid_client", "error_description": why})
                    return
                fake.tokens.append(token := secrets.token_urlsafe())
                lasts = {"token_type": "Bearer", "expires_in": fake.token_seconds}
                self.answer_json(200, {"access_token": token, **lasts})

        with serve(Tokens) as url:
            yield {
                "smtp_url": self.url,
                "smtp_oauth_token_url": f"{url}/tenant/oauth2/v2.0/token",
                "smtp_oauth_client_id": "mailer",
                "smtp_oauth_client_secret": "s3cret",
            }


def make_certificate(path, host="127.0.0.1"):
    """Writes a key and its self-signed certificate to one file."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=mail.test")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
        )
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))
    return path
