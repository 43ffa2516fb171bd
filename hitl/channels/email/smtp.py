"""Sends mail over SMTP within a time limit, and sorts each failure by whether to retry it."""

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
from hitl.text import escape_invisible, shorten, single_line

REPLY_SECONDS = 15.0
CONVERSATION_SECONDS = 45.0

_OAUTH_SETTINGS = ("SMTP_OAUTH_TOKEN_URL", "SMTP_OAUTH_CLIENT_ID", "SMTP_OAUTH_CLIENT_SECRET")
_OAUTH_TIMEOUT_SECONDS = 10
# A token is replaced this early, so that it cannot expire during a conversation.
_TOKEN_MARGIN_SECONDS = 60

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_ADDRESS = re.compile(r'(?!.*=\?)[^@\s<>,;:"()\[\]\\]{1,64}@[\w.-]{1,255}')
_CHECK_SETTINGS = "Check SMTP_URL, HITL_MAIL_FROM."
_ABOUT_THE_SENDER = re.compile(r"(?i)sender|send ?as|from address|client host|blocked using|listed")
# This matches RFC 3463's codes for a bad recipient or bad content, and common wordings of them.
_ABOUT_THIS_MAIL = re.compile(
    r"(?i)\b5\.(1\.([1-46]|10)|2\.[1-3]|3\.4|6\.\d+)\b|no such (user|recipient|mailbox)"
    r"|user unknown|(unknown|invalid) (user|recipient)|mailbox (is )?(unavailable|not found|full)"
    r"|\bspam\b|virus|too (large|big)"
)


class MailNotSent(HitlError):
    """A mail was not sent. Unless this is a subclass, a retry may soon succeed."""


class MailMisconfigured(MailNotSent):
    """A mail cannot be sent until someone fixes hitl's settings or the server's."""


class MailRejected(MailNotSent):
    """The server will never accept this mail, so it is not retried."""


@dataclass(repr=False)
class OAuthTokenCache:
    """Fetches an XOAUTH2 token by the client credentials grant, and keeps it until it expires."""

    url: str
    form: dict[str, str]
    _token: str = ""
    _expires_at: float = float("-inf")
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        """Returns None if OAuth is not set up, and raises `ConfigError` if it is half set up."""
        for name in _OAUTH_SETTINGS:
            settings.require_with(name, *_OAUTH_SETTINGS, "SMTP_URL")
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
            if (now := time.monotonic()) >= self._expires_at:
                self._token, seconds = self._fetch()
                self._expires_at = now + seconds - _TOKEN_MARGIN_SECONDS
            return self._token

    def clear(self) -> None:
        """Drops the cached token after the server refused it, so that a new one is fetched."""
        self._expires_at = float("-inf")

    def _fetch(self) -> tuple[str, float]:
        import requests

        try:
            response = requests.post(
                self.url, self.form, timeout=_OAUTH_TIMEOUT_SECONDS, allow_redirects=False
            )
        except requests.RequestException as error:
            raise MailNotSent(
                f"SMTP_OAUTH_TOKEN_URL did not answer: {type(error).__name__}."
            ) from None
        status = response.status_code
        if status == 429 or status >= 500:
            raise MailNotSent(f"SMTP_OAUTH_TOKEN_URL gives no token for now: HTTP {status}.")
        body: Any = None
        try:
            body = response.json()
            token = body["access_token"]
            if token and token.isascii():
                return token, float(body.get("expires_in", 0))
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        detail = isinstance(body, dict) and (body.get("error_description") or body.get("error"))
        # Entra ID ends with a trace id, which would make each failure look like a new one.
        cause = _redact(str(detail or "").partition("Trace ID")[0], self.form["client_secret"])
        raise MailMisconfigured(
            f"SMTP_OAUTH_TOKEN_URL gave no token: {cause or f'HTTP {status}'}. "
            "Check it, SMTP_OAUTH_CLIENT_ID, SMTP_OAUTH_CLIENT_SECRET and SMTP_OAUTH_SCOPE."
        )


@dataclass(frozen=True)
class SmtpClient:
    """The SMTP server that the settings name. Each mail gets a connection of its own."""

    scheme: str
    host: str
    port: int
    sender: Address
    user: str = field(repr=False)
    password: str = field(repr=False)
    tokens: OAuthTokenCache | None = field(repr=False)

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        """Returns None if mail is not set up, and raises `ConfigError` if it is half set up."""
        settings.require_with("SMTP_URL", "HITL_MAIL_FROM", "HITL_PUBLIC_URL", "HITL_SECRET_KEY")
        settings.require_with("HITL_MAIL_FROM", "SMTP_URL")
        tokens = OAuthTokenCache.of(settings)
        if not (settings.smtp_url and settings.hitl_mail_from):
            return None
        sender = _parse_sender(settings.hitl_mail_from)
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
        """Checks that the server accepts the login and the sender, without sending a mail."""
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
                with suppress(OSError):  # The server has accepted the mail by now.
                    smtp.quit()
        except OSError as error:
            translated = self._translate_error(error, secret)
            if self.tokens and isinstance(translated, MailMisconfigured):
                self.tokens.clear()
            raise translated from None
        finally:
            deadline.cancel()

    def _translate_error(self, error: OSError, secret: str) -> MailNotSent:
        """Turns an error into one that says what to do, and whose class says whether to retry."""
        server, text = f"The mail server {self.host}:{self.port}", str(error)
        match error:
            case smtplib.SMTPRecipientsRefused():
                ((code, words),) = error.recipients.values()
                reply = _format_reply(code, words, secret)
                if code >= 500 and not _is_final(reply):
                    return MailMisconfigured(f"{server} refused us: {reply} {_CHECK_SETTINGS}")
                kind = MailNotSent if code < 500 else MailRejected
                return kind(f"{server} refused the address: {reply}")
            case smtplib.SMTPResponseException(smtp_code=code, smtp_error=words):
                reply = _format_reply(code, words, secret)
                if code < 500:
                    return MailNotSent(f"{server} is not taking mail for now: {reply}")
                if isinstance(error, smtplib.SMTPDataError) and _is_final(reply):
                    return MailRejected(f"{server} refused the message: {reply}")
                if not isinstance(error, smtplib.SMTPAuthenticationError):
                    return MailMisconfigured(f"{server} refused us: {reply} {_CHECK_SETTINGS}")
                if self.tokens:
                    return MailMisconfigured(
                        f"{server} refused the OAuth token: {reply} Check that the application "
                        "may send as SMTP_URL's mailbox, and that SMTP AUTH is on for it."
                    )
                return MailMisconfigured(
                    f"{server} refused SMTP_URL's user or password: {reply} "
                    "If it takes only OAuth, as Microsoft 365 does, set SMTP_OAUTH_TOKEN_URL."
                )
            case ssl.SSLCertVerificationError():
                return MailMisconfigured(
                    f"{server} has a certificate that cannot be trusted: {error.verify_message}. "
                    "Check the host in SMTP_URL, or name your own authority in SSL_CERT_FILE."
                )
            case smtplib.SMTPNotSupportedError() if "SMTPUTF8" in text:
                return MailRejected(f"{server} takes only ASCII addresses.")
            case smtplib.SMTPNotSupportedError() if self.scheme == "smtp" and "STARTTLS" in text:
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


class _Connection(smtplib.SMTP):
    """An SMTP connection that another thread can cut, even while it waits for the greeting."""

    def __init__(self, server: SmtpClient) -> None:
        # Without `local_hostname`, smtplib would ask DNS, with no time limit.
        super().__init__(local_hostname=server.sender.domain, timeout=REPLY_SECONDS)
        self._server, self._host = server, server.host  # smtplib's STARTTLS verifies `_host`.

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
            # A challenge only describes an error. An empty answer makes the server send its code.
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


def is_email_address(text: str) -> bool:
    """Returns whether this is one address that reads the same in an envelope and in a header."""
    return text.isprintable() and bool(_ADDRESS.fullmatch(text))


def _is_final(reply: str) -> bool:
    """Returns whether a 5xx reply to RCPT or DATA blames the recipient or the message.

    Servers may also wait until then to refuse the sender or the login, which can be fixed. An
    unclear reply is therefore retried: a lost request costs more than a needless try.
    """
    words = re.sub(r"\S+@\S+", "", reply)
    return bool(_ABOUT_THIS_MAIL.search(words)) and not _ABOUT_THE_SENDER.search(words)


def _format_reply(code: int, words: bytes | str, secret: str) -> str:
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    # A spam filter may quote a link from the mail, and the link is a credential.
    text = re.sub(r"(/m|/sign-in/link)/\S+", r"\1/…", text)
    return f"{code} {_redact(text, secret)}."


def _redact(text: str, secret: str) -> str:
    """Returns a server's text as one short line, without the secret that it may have echoed."""
    text = text.replace(secret, "…") if secret else text
    return shorten(escape_invisible(single_line(text)), 200).rstrip(".")


def _is_loopback(connection: socket.socket) -> bool:
    return ip_address(connection.getpeername()[0]).is_loopback


def _parse_sender(text: str) -> Address:
    name, address = parseaddr(text)
    is_one_address = text.isprintable() and text.count("@") == 1
    if is_one_address and is_email_address(address) and address.isascii():
        with suppress(ValueError):
            return Address(name or "hitl", addr_spec=address)
    raise ConfigError("HITL_MAIL_FROM must look like hitl@example.com or Name <hitl@example.com>.")
