"""The workers' side of mail."""

from collections.abc import Callable

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.channels.email import outbox, plan_mail
from hitl.channels.email.outbox import Purpose
from hitl.channels.email.render import MailRenderer
from hitl.channels.email.smtp import (
    MailMisconfigured,
    MailNotSent,
    MailRejected,
    SmtpClient,
    is_email_address,
)
from hitl.channels.slots import SlotLimit
from hitl.engine import Engine
from hitl.logs import log
from hitl.settings import Settings
from hitl.store.tables import JobRow, MailRow

_ALERT_AFTER_DELAYS = 3
_NO_SERVER = (
    "Its group has `email = true`, but SMTP_URL is not set. Set it where the workers run, "
    "or take `email` out of the policy."
)


class EmailChannel:
    """Stands in front of another channel, so that no trouble of that one's holds up a mail."""

    def __init__(
        self, engine: Engine, settings: Settings, slots: int, other: Callable[[JobRow], None]
    ) -> None:
        self._engine, self._database, self._other = engine, engine.database, other
        self._server, self._writer = SmtpClient.of(settings), MailRenderer(engine, settings)
        self._share = SlotLimit(engine.database, slots // 4, "The mail server")

    def __call__(self, job: JobRow) -> None:
        if job.kind == jobs.Kind.MAIL:
            with self._share.putting_off(job), self._share.slot():
                self._attempt(job)
        elif job.kind == jobs.Kind.PLAN_MAIL:
            plan_mail.retry_plan(self._engine, job)
        else:
            plan_mail.plan_for_job(self._engine, job, can_send=self._server is not None)
            self._other(job)

    def _attempt(self, job: JobRow) -> None:
        with self._database.transaction() as tx:
            mail = outbox.get(tx, job.key)
        try:
            sent = mail.sent_at is None and self._send(mail)
        except MailNotSent as error:
            self._report(job, mail, error)
            # An alert's job that failed for good would raise an alert, and so on for ever.
            spent = mail.purpose == Purpose.ALERT and job.delays >= jobs.MAX_DELAYS
            if not (spent or isinstance(error, MailRejected)):
                raise jobs.RetryLater(str(error)) from None
        else:
            # Apart from the job's end: even if the lease is lost by now, the mail has gone.
            with self._database.transaction() as tx:
                if sent:
                    outbox.mark_sent(tx, mail)
                elif mail.error and mail.review_id:
                    outbox.set_error(tx, mail, None)
        with self._database.transaction() as tx:
            jobs.finish(tx, job)

    def _send(self, mail: MailRow) -> bool:
        letter = self._writer.write(mail)
        if letter is None:
            return False
        if self._server is None:
            raise MailMisconfigured(_NO_SERVER)
        if not is_email_address(mail.recipient):
            raise MailRejected("Mail cannot be addressed so. Correct it in the policy.")
        self._server.send(self._writer.message(self._server, mail, letter), mail.recipient)
        log.info("mail.sent", purpose=mail.purpose, review_id=mail.review_id)
        return True

    def _report(self, job: JobRow, mail: MailRow, error: MailNotSent) -> None:
        log.warning("mail.not_sent", purpose=mail.purpose, error=str(error))
        lasting = isinstance(error, MailMisconfigured | MailRejected)
        is_news = mail.error != str(error) if lasting else job.delays == _ALERT_AFTER_DELAYS
        with self._database.transaction() as tx:
            outbox.set_error(tx, mail, str(error))
            if is_news and mail.purpose != Purpose.ALERT:
                detail = f"Mail did not reach {mail.recipient}. {error} See `hitl doctor`."
                raise_alert(tx, mail.tenant, "Mail cannot be delivered", detail)
