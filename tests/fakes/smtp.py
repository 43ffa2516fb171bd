"""A real SMTP server, aiosmtpd, and the mail that it has taken."""

import asyncio
import email
import email.policy
import ipaddress
import logging
import re
import socket
import ssl
import threading
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from urllib.parse import quote

from aiosmtpd.smtp import SMTP, AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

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
        encrypted = server.transport.get_extra_info("ssl_object") is not None
        self.mails.append(
            Mail(envelope.mail_from, envelope.rcpt_tos, envelope.content, message, encrypted)
        )
        return self.replies.pop(0) if self.replies else "250 OK"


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
