"""The conversation with the SMTP server, and the settings that describe it."""

import socket
import threading
from contextlib import suppress
from email.message import EmailMessage

import pytest

from hitl.channels.email.smtp import MailMisconfigured, MailNotSent, MailRejected, SmtpClient
from hitl.errors import ConfigError
from hitl.settings import Settings
from tests.support.fakes.smtp import Microsoft365, SmtpServer, make_certificate

LOGIN = ("hitl@example.com", "p@ss/w#rd:s3cret")
USUAL = {
    "smtp_url": "smtp://127.0.0.1",
    "hitl_mail_from": "hitl@example.com",
    "hitl_public_url": "https://hitl.test",
    "hitl_secret_key": "s3cret",
}
OAUTH = {
    "smtp_url": "smtp+starttls://hitl%40example.com@127.0.0.1",
    "smtp_oauth_token_url": "https://login.test/token",
    "smtp_oauth_client_id": "mailer",
    "smtp_oauth_client_secret": "s3cret",
}


def send(url, to="ana@example.com"):
    message = EmailMessage()
    message["To"], message["Bcc"] = to, "eve@example.com"
    SmtpClient.of(Settings(**USUAL | {"smtp_url": url})).send(message, to)


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(make_certificate(tmp_path / "trusted.pem")))
    return tmp_path / "trusted.pem"


@pytest.mark.parametrize("scheme", ["smtp", "smtp+starttls", "smtps"])
def test_it_signs_in_and_sends_to_one_recipient(scheme, certificate):
    with SmtpServer(scheme, login=LOGIN, certificate=certificate) as smtp:
        send(smtp.url)
        with pytest.raises(MailMisconfigured, match="user or password") as refused:
            send(smtp.url.replace("s3cret", "s3cret2"))
    assert "s3cret" not in str(refused.value)
    (mail,) = smtp.mails
    assert (mail.recipients, mail.encrypted) == (["ana@example.com"], scheme != "smtp")


@pytest.mark.parametrize("scheme", ["smtp+starttls", "smtps"])
def test_it_sends_nothing_to_a_server_that_it_cannot_trust(scheme, tmp_path, monkeypatch, smtp):
    misnamed = make_certificate(tmp_path / "misnamed.pem", "127.0.0.2")
    monkeypatch.setenv("SSL_CERT_FILE", str(misnamed))
    for certificate in (misnamed, make_certificate(tmp_path / "unknown.pem")):
        with (
            SmtpServer(scheme, certificate=certificate) as impostor,
            pytest.raises(MailMisconfigured, match="cannot be trusted"),
        ):
            send(impostor.url)
    with pytest.raises(MailMisconfigured, match="does not speak"):
        send(smtp.url.replace("smtp", scheme))
    assert smtp.mails == []


def test_a_password_never_goes_unencrypted_to_another_machine(certificate, tmp_path, monkeypatch):
    monkeypatch.setattr("hitl.channels.email.smtp._is_loopback", lambda connection: False)
    with SmtpServer("smtp+starttls", login=LOGIN, certificate=certificate) as smtp:
        send(smtp.url.replace("smtp+starttls", "smtp"))
    assert [mail.encrypted for mail in smtp.mails] == [True]

    unknown = make_certificate(tmp_path / "unknown.pem")
    logins = []
    monkeypatch.setattr(SmtpServer, "_authenticate", lambda *given: logins.append(given))
    for scheme, said in [("smtp", "not offer STARTTLS"), ("smtp+starttls", "cannot be trusted")]:
        with (
            SmtpServer(scheme, login=LOGIN, certificate=unknown) as smtp,
            pytest.raises(MailMisconfigured, match=said),
        ):
            send(smtp.url.replace(scheme, "smtp"))
    assert logins == []


def test_it_tells_what_is_final_from_what_may_pass(smtp):
    smtp.replies = ["554 Spam", "452 Full"]
    with pytest.raises(MailRejected, match="554 Spam"):
        send(smtp.url)
    with pytest.raises(MailNotSent, match="452 Full") as passing:
        send(smtp.url)
    assert type(passing.value) is MailNotSent
    with pytest.raises(MailRejected, match="only ASCII"):
        send(smtp.url, "zoë@example.com")


def test_a_5xx_is_final_only_if_it_is_about_the_recipient_or_the_message(smtp):
    misconfigured = MailMisconfigured
    at_rcpt = {
        "553 5.7.1 <hitl@example.com>: Sender address rejected: not owned by user": misconfigured,
        "550 5.1.0 <hitl@example.com>: Sender address rejected: User unknown": misconfigured,
        "554 5.7.1 <spam@example.com>: Relay access denied": misconfigured,
        "554 5.7.1 <ana@example.com>: Recipient address rejected: Access denied": misconfigured,
        "550 5.7.1 Service unavailable; blocked using zen.spamhaus.org": misconfigured,
        "550 SMTP AUTH is required for message submission on port 587": misconfigured,
        "550 5.1.1 <sender@example.com>: User unknown in relay recipient table": MailRejected,
        "550 Requested action not taken: mailbox unavailable": MailRejected,
    }
    at_data = {
        "554 Message rejected: Email address is not verified.": misconfigured,
        "554 5.2.252 SendAsDenied; a@example.com not allowed to send as b@x.test": misconfigured,
        "550 The from address does not match a verified Sender Identity.": misconfigured,
        "550 5.4.5 Daily user sending limit exceeded.": misconfigured,
        "552 5.3.4 Message size exceeds fixed limit": MailRejected,
    }
    for reply, kind in (at_rcpt | at_data).items():
        smtp.refusals = {"ana@example.com": reply} if reply in at_rcpt else {}
        smtp.replies = [reply]
        with pytest.raises(MailNotSent) as refused:
            send(smtp.url)
        assert type(refused.value) is kind, reply


def test_microsoft_365_takes_a_token_that_is_reused_until_it_lapses_or_is_refused(certificate):
    with Microsoft365(certificate) as smtp, smtp.token_endpoint() as settings:
        with pytest.raises(MailMisconfigured, match="SMTP_OAUTH_TOKEN_URL"):
            send(smtp.url.replace("@", ":password@"))
        wrong = SmtpClient.of(Settings(**USUAL | settings | {"smtp_oauth_client_secret": "wrong"}))
        with pytest.raises(MailMisconfigured, match="AADSTS7000215"):
            wrong.check()

        ours = SmtpClient.of(Settings(**USUAL | settings))
        ours.check()
        ours.send(EmailMessage(), "ana@example.com")
        assert (len(smtp.tokens), [mail.encrypted for mail in smtp.mails]) == (1, [True])

        smtp.tokens, smtp.token_seconds = [], 30
        with pytest.raises(MailMisconfigured, match=r"OAuth token.*535 5\.7\.3"):
            ours.check()
        ours.check()
        ours.check()
        assert len(smtp.tokens) == 2


def test_a_server_that_drips_for_ever_is_hung_up_on(monkeypatch):
    def drip():
        with listener.accept()[0] as client, suppress(OSError):
            while True:
                client.sendall(b"220-Nearly\r\n")
                threading.Event().wait(0.01)

    monkeypatch.setattr("hitl.channels.email.smtp.CONVERSATION_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        with pytest.raises(MailNotSent, match="did not answer"):
            send(f"smtp://127.0.0.1:{listener.getsockname()[1]}")


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"hitl_mail_from": None}, "Set HITL_MAIL_FROM to"),
        ({"hitl_secret_key": None}, "openssl rand"),
        ({"hitl_public_url": None}, "Set HITL_PUBLIC_URL to"),
        ({"smtp_url": None}, "Set SMTP_URL to"),
        ({"smtp_url": "http://u:s3cret@host"}, "must look like"),
        ({"smtp_url": "smtp://u:s3cret/x@host"}, "%2F"),
        ({"smtp_url": "smtp://u:s3cret@host:port"}, "must look like"),
        ({"smtp_url": "smtp://u:s3creté@host"}, "ASCII"),
        (OAUTH | {"smtp_oauth_client_id": None}, "Set SMTP_OAUTH_CLIENT_ID to"),
        (OAUTH | {"smtp_oauth_token_url": "http://login.test/token"}, "must start with https"),
        (OAUTH | {"smtp_url": "smtp://u:s3cret@host"}, "mailbox and no password"),
        (OAUTH | {"smtp_url": "smtp://host"}, "mailbox and no password"),
        ({"hitl_mail_from": "hitl"}, "HITL_MAIL_FROM must"),
        ({"hitl_mail_from": "a@x.test\nBcc: b"}, "HITL_MAIL_FROM must"),
    ],
)
def test_wrong_settings_are_refused_with_the_fix_and_no_secret(changes, advice):
    with pytest.raises(ConfigError, match=advice) as refused:
        SmtpClient.of(Settings(**USUAL | changes))
    assert "s3cret" not in str(refused.value)
