"""Why a mail was not sent, by what can be done about it.

JOINED: Access tokens for SMTP's XOAUTH2, from OAuth's client credentials grant.

JOINED: The SMTP server: what the settings say of it, and one bounded conversation with it.
"""

import re
import smtplib
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import parseaddr
from ipaddress import ip_address
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from hitl.errors import ConfigError, HitlError
from hitl.settings import Settings, is_unencrypted
from hitl.text import escape_invisible, shorten


class MailNotSent(HitlError):
    """It may work a moment from now."""


class MailMisconfigured(MailNotSent):
    """It will work once somebody has mended something."""


class MailRejected(MailNotSent):
    """The server will never take this mail."""


_SETTINGS = ("SMTP_OAUTH_TOKEN_URL", "SMTP_OAUTH_CLIENT_ID", "SMTP_OAUTH_CLIENT_SECRET")
_TIMEOUT_SECONDS = 10
# A token must outlast the conversation that it opens.
_MARGIN_SECONDS = 60


@dataclass(repr=False)
class OAuthTokenCache:
    """Keeps one token for a process's threads, and fetches another before it expires."""

    url: str
    form: dict[str, str]
    _token: str = ""
    _good_until: float = float("-inf")
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        """None if OAuth is not set up. Raises if it is only half set up."""
        for name in _SETTINGS:
            settings.require_with(name, *_SETTINGS, "SMTP_URL")
        url, secret = settings.smtp_oauth_token_url, settings.smtp_oauth_client_secret
        if not (url and secret and settings.smtp_oauth_client_id):
            return None
        if is_unencrypted(url):
            raise ConfigError("SMTP_OAUTH_TOKEN_URL must start with https://: it gets the secret.")
        form = {
            "grant_type": "client_credentials",
            "client_id": settings.smtp_oauth_client_id,
            "client_secret": secret.get_secret_value(),
            "scope": settings.smtp_oauth_scope,
        }
        return cls(url, form)

    def get(self) -> str:
        with self._lock:
            if (now := time.monotonic()) >= self._good_until:
                self._token, seconds = self._fetch()
                self._good_until = now + seconds - _MARGIN_SECONDS
            return self._token

    def forget(self) -> None:
        """For a token that was refused: the next may carry a permission granted since."""
        self._good_until = float("-inf")

    def _fetch(self) -> tuple[str, float]:
        import requests

        try:
            answer = requests.post(
                self.url, self.form, timeout=_TIMEOUT_SECONDS, allow_redirects=False
            )
        except requests.RequestException as error:
            raise MailNotSent(
                f"SMTP_OAUTH_TOKEN_URL did not answer: {type(error).__name__}."
            ) from None
        status = answer.status_code
        if status == 429 or status >= 500:
            raise MailNotSent(f"SMTP_OAUTH_TOKEN_URL gives no token for now: HTTP {status}.")
        body: Any = None
        try:
            body = answer.json()
            token = body["access_token"]
            if token and token.isascii():
                return token, float(body.get("expires_in", 0))
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise MailMisconfigured(
            f"SMTP_OAUTH_TOKEN_URL gave no token: {self._cause(body) or f'HTTP {status}'}. "
            "Check it, SMTP_OAUTH_CLIENT_ID, SMTP_OAUTH_CLIENT_SECRET and SMTP_OAUTH_SCOPE."
        )

    def _cause(self, body: Any) -> str:
        said = isinstance(body, dict) and (body.get("error_description") or body.get("error"))
        # Entra ID ends with a trace id, which would make each failure look like a new one.
        text = str(said or "").partition("Trace ID")[0].replace(self.form["client_secret"], "…")
        return shorten(escape_invisible(" ".join(text.split())), 200).rstrip(".")


REPLY_SECONDS = 15.0
CONVERSATION_SECONDS = 45.0

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_ADDRESS = re.compile(r'(?!.*=\?)[^@\s<>,;:"()\[\]\\]{1,64}@[\w.-]{1,255}')
_CHECK_OURS = "Check SMTP_URL, HITL_MAIL_FROM."
_ABOUT_THE_SENDER = re.compile(r"(?i)sender|send ?as|from address|client host|blocked using|listed")
# RFC 3463's codes for the recipient's address or mailbox and for the content, then usual words.
_ABOUT_THIS_MAIL = re.compile(
    r"(?i)\b5\.(1\.([1-46]|10)|2\.[1-3]|3\.4|6\.\d+)\b|no such (user|recipient|mailbox)"
    r"|user unknown|(unknown|invalid) (user|recipient)|mailbox (is )?(unavailable|not found|full)"
    r"|\bspam\b|virus|too (large|big)"
)


def is_email_address(text: str) -> bool:
    """One that means the same in an envelope and in a header, so with no encoded word."""
    return text.isprintable() and bool(_ADDRESS.fullmatch(text))


@dataclass(frozen=True)
class SmtpClient:
    scheme: str
    host: str
    port: int
    sender: Address
    user: str = field(repr=False)
    password: str = field(repr=False)
    tokens: OAuthTokenCache | None = field(repr=False)
    """Set if the login is by XOAUTH2, in place of a password."""

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        """None with no mail. Raises if it is only half set up."""
        settings.require_with("SMTP_URL", "HITL_MAIL_FROM", "HITL_PUBLIC_URL", "HITL_SECRET_KEY")
        settings.require_with("HITL_MAIL_FROM", "SMTP_URL")
        tokens = OAuthTokenCache.of(settings)
        if not (settings.smtp_url and settings.hitl_mail_from):
            return None
        sender = _sender(settings.hitl_mail_from)
        with suppress(ValueError):
            url = urlsplit(settings.smtp_url.get_secret_value())
            user, password = unquote(url.username or ""), unquote(url.password or "")
            plain = not (url.path.strip("/") or url.query or url.fragment)
            if tokens and (password or not user):
                raise ConfigError(
                    "With SMTP_OAUTH_TOKEN_URL, SMTP_URL has the mailbox and no password, like "
                    "smtp+starttls://hitl%40example.com@smtp.office365.com:587."
                )
            has_whole_login = bool(user) == bool(password or tokens)
            if url.scheme in _PORTS and url.hostname and plain and has_whole_login:
                if not (user + password).isascii():
                    raise ConfigError("SMTP_URL: the user and the password must be ASCII.")
                host, port = url.hostname.encode("idna").decode(), url.port or _PORTS[url.scheme]
                return cls(url.scheme, host, port, sender, user, password, tokens)
        raise ConfigError(
            "SMTP_URL must look like smtp+starttls://user:password@host:587, or begin smtps:// or "
            "smtp://. In a password, write / as %2F, # as %23 and ? as %3F."
        )

    def send(self, message: EmailMessage, recipient: str) -> None:
        with self._conversation() as smtp:
            smtp.send_message(message, self.sender.addr_spec, [recipient])

    def check(self) -> None:
        """Goes as far as naming the sender, and sends nothing."""
        with self._conversation() as smtp:
            code, words = smtp.mail(self.sender.addr_spec)
            if code != 250:
                raise smtplib.SMTPSenderRefused(code, words, self.sender.addr_spec)

    @contextmanager
    def _conversation(self) -> Iterator[smtplib.SMTP]:
        secret = self.tokens.get() if self.tokens else self.password
        smtp = _Connection(self)
        # A socket's timeout starts anew with each byte, so a server could drip them for ever.
        deadline = threading.Timer(CONVERSATION_SECONDS, smtp.hang_up)
        deadline.daemon = True
        deadline.start()
        try:
            with closing(smtp):
                smtp.open(secret)
                yield smtp
                with suppress(OSError):  # It has the mail, whatever it says now.
                    smtp.quit()
        except OSError as error:
            explained = self._explained(error, secret)
            if self.tokens and isinstance(explained, MailMisconfigured):
                self.tokens.forget()
            raise explained from None
        finally:
            deadline.cancel()

    def _explained(self, error: OSError, secret: str) -> MailNotSent:
        server = f"The mail server {self.host}:{self.port}"
        match error:
            case smtplib.SMTPRecipientsRefused():
                ((code, words),) = error.recipients.values()
                said = _quoted(code, words, secret)
                if code >= 500 and not _is_final(said):
                    return MailMisconfigured(f"{server} refused us: {said} {_CHECK_OURS}")
                kind = MailNotSent if code < 500 else MailRejected
                return kind(f"{server} refused the address: {said}")
            case smtplib.SMTPResponseException(smtp_code=code, smtp_error=words):
                said = _quoted(code, words, secret)
                if code < 500:
                    return MailNotSent(f"{server} is not taking mail for now: {said}")
                if isinstance(error, smtplib.SMTPDataError) and _is_final(said):
                    return MailRejected(f"{server} refused the message: {said}")
                if not isinstance(error, smtplib.SMTPAuthenticationError):
                    return MailMisconfigured(f"{server} refused us: {said} {_CHECK_OURS}")
                if self.tokens:
                    return MailMisconfigured(
                        f"{server} refused the OAuth token: {said} Check that the application "
                        "may send as SMTP_URL's mailbox, and that SMTP AUTH is on for it."
                    )
                return MailMisconfigured(
                    f"{server} refused SMTP_URL's user or password: {said} "
                    "If it takes only OAuth, as Microsoft 365 does, set SMTP_OAUTH_TOKEN_URL."
                )
            case ssl.SSLCertVerificationError():
                return MailMisconfigured(
                    f"{server} has a certificate that cannot be trusted: {error.verify_message}. "
                    "Check the host in SMTP_URL, or name your own authority in SSL_CERT_FILE."
                )
            case smtplib.SMTPNotSupportedError() if "SMTPUTF8" in str(error):
                return MailRejected(f"{server} takes only ASCII addresses.")
            case smtplib.SMTPNotSupportedError() if self.scheme == "smtp" and "STARTTLS" in str(
                error
            ):
                return MailMisconfigured(
                    f"{server} does not offer STARTTLS, and hitl sends no password unencrypted to "
                    "another machine. Use its port 587, or smtps:// and port 465."
                )
            case smtplib.SMTPNotSupportedError() | ssl.SSLError():
                return MailMisconfigured(
                    f"{server} does not speak {self.scheme}:// as SMTP_URL has it ({error}). "
                    "Port 587 usually takes smtp+starttls://, and 465 smtps://."
                )
        cause = str(error.strerror or error).rstrip(".")
        return MailNotSent(f"{server} did not answer: {cause}. Check SMTP_URL and the network.")


def _is_final(reply: str) -> bool:
    """Whether a 5xx to RCPT or DATA blames the recipient or the message.

    Servers also put off until then their refusal of the sender or the login, which can be mended.
    So a reply that says neither is not final: a lost request costs more than a needless try.
    """
    words = re.sub(r"\S+@\S+", "", reply)
    return bool(_ABOUT_THIS_MAIL.search(words)) and not _ABOUT_THE_SENDER.search(words)


def _quoted(code: int, words: bytes | str, secret: str) -> str:
    """A server may echo the password or the token, and a spam filter the link that it dislikes."""
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    text = re.sub(r"(/m|/sign-in/link)/\S+", r"\1/…", text)
    text = text.replace(secret, "…") if secret else text
    return f"{code} {shorten(escape_invisible(' '.join(text.split())), 200).rstrip('.')}."


class _Connection(smtplib.SMTP):
    """Unlike its parent it exists before it connects, so that it can be hung up on meanwhile."""

    def __init__(self, server: SmtpClient) -> None:
        # Left to find its own name, it would ask DNS, with no time limit.
        super().__init__(local_hostname=server.sender.domain, timeout=REPLY_SECONDS)
        self._server, self._host = server, server.host

    def open(self, secret: str) -> None:
        server = self._server
        code, words = self.connect(server.host, server.port)
        if code != 220:
            raise smtplib.SMTPConnectError(code, words)
        if server.scheme == "smtp+starttls" or self._would_expose_password():
            self.starttls(context=ssl.create_default_context())
        self.ehlo_or_helo_if_needed()
        offered = set(self.esmtp_features.get("auth", "").upper().split())
        if server.tokens:
            response = f"user={server.user}\1auth=Bearer {secret}\1\1"
            # A challenge describes an error, and an empty line brings the refusal itself.
            self.auth("XOAUTH2", lambda challenge=None: response if challenge is None else "")
        elif server.user and offered and offered.isdisjoint({"PLAIN", "LOGIN", "CRAM-MD5"}):
            raise smtplib.SMTPAuthenticationError(504, f"It offers {' '.join(sorted(offered))}")
        elif server.user:
            self.login(server.user, secret)

    def _would_expose_password(self) -> bool:
        assert self.sock
        is_plain_login = self._server.scheme == "smtp" and bool(self._server.user)
        return is_plain_login and not _is_loopback(self.sock)

    def hang_up(self) -> None:
        if connected := self.sock:
            with suppress(OSError):
                socket.socket.shutdown(connected, socket.SHUT_RDWR)

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        plain = socket.create_connection((host, port), timeout)
        if self._server.scheme != "smtps":
            return plain
        return ssl.create_default_context().wrap_socket(plain, server_hostname=host)


def _is_loopback(connection: socket.socket) -> bool:
    return ip_address(connection.getpeername()[0]).is_loopback


def _sender(text: str) -> Address:
    name, address = parseaddr(text)
    if (
        text.isprintable()
        and text.count("@") == 1
        and is_email_address(address)
        and address.isascii()
    ):
        with suppress(ValueError):
            return Address(name or "hitl", addr_spec=address)
    raise ConfigError("HITL_MAIL_FROM must look like hitl@example.com or Name <hitl@example.com>.")
