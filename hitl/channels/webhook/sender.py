"""Sends each webhook delivery in one request that is bounded in time, and retries it for hours.

No error quotes the address, which may hold a secret, or the response, which may echo the address.
"""

import asyncio
import logging
import socket
import ssl
import time
from contextlib import closing
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2
import sqlalchemy as sa

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.channels.slots import SlotLimit
from hitl.channels.webhook.signing import NO_SECRET, signed_headers, tenant_secrets
from hitl.engine import Engine
from hitl.errors import HitlError
from hitl.logs import log
from hitl.settings import Settings, is_unencrypted
from hitl.store.tables import JobRow, WebhookDeliveryRow

TRY_SECONDS = 10.0

_ALERT_AFTER_DELAYS = 3
# In a deploy, the process that wrote a delivery may have had the new policy before this one.
_POLICY_LAG = timedelta(minutes=15)
# A receiver that is slow to fail is left alone this many times as long, so others get their turn.
_BACK_OFF_FACTOR = 5
_SLOW_SECONDS = 1.0
_LONGEST_RETRY_AFTER_SECONDS = 900
_HEADERS = {"content-type": "application/json", "user-agent": "hitl"}
_CAUSES = {
    ssl.SSLCertVerificationError: (
        "has a certificate that cannot be trusted. If its authority is your own, set SSL_CERT_FILE"
    ),
    ssl.SSLError: "does not speak TLS as its https:// address has it",
    socket.gaierror: "has a host name that cannot be found",
    httpx2.ConnectError: "takes no connection",
    httpx2.InvalidURL: "is not a usable address",
    UnicodeError: "is not a usable address",
}

# httpx2 logs each address in full if the user's app lowers the root logger's level.
logging.getLogger("httpx2").setLevel(logging.WARNING)


class DeliveryFailed(HitlError):
    """The receiver did not accept an event. The message is a phrase to follow "The receiver"."""

    def __init__(self, cause: str, *, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def post_event(address: str, headers: dict[str, str], body: bytes) -> None:
    """Posts one event, and raises `DeliveryFailed` unless the receiver answers 2xx in time."""
    if "@" in urlsplit(address).netloc and is_unencrypted(address):
        raise DeliveryFailed("has a password, which is sent to another machine only over https://")
    # A socket's timeout starts anew with each byte, but a coroutine can be cancelled anywhere.
    # `asyncio.run` would then still wait for a name lookup that hangs.
    with closing(asyncio.new_event_loop()) as loop:
        try:
            answer = loop.run_until_complete(_post(address, headers, body))
        except TimeoutError:
            raise DeliveryFailed(f"did not answer within {TRY_SECONDS:g} seconds") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
            raise DeliveryFailed(_describe_cause(error)) from None
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
    if not answer.is_success:
        redirect = ", and redirects are not followed" if answer.is_redirect else ""
        raise DeliveryFailed(
            f"answered {answer.status_code}{redirect}", retry_after=_retry_after(answer)
        )


async def _post(address: str, headers: dict[str, str], body: bytes) -> httpx2.Response:
    """Sends the request, and returns the response without reading its body."""
    async with (
        asyncio.timeout(TRY_SECONDS),
        httpx2.AsyncClient(
            headers=_HEADERS, verify=_tls(), timeout=None, follow_redirects=False
        ) as client,
        client.stream("POST", address, headers=headers, content=body) as answer,
    ):
        return answer


@cache
def _tls() -> ssl.SSLContext:
    """Returns one shared TLS context, since loading the CA certificates is slow."""
    return ssl.create_default_context()


def _retry_after(answer: httpx2.Response) -> float:
    seconds = answer.headers.get("retry-after", "")
    return min(float(seconds), _LONGEST_RETRY_AFTER_SECONDS) if seconds.isdecimal() else 0


def _describe_cause(error: BaseException) -> str:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for kind, words in _CAUSES.items():
        if any(isinstance(each, kind) for each in chain):
            return words
    return f"gave no proper answer ({type(error).__name__})"


class _BackOff(NamedTuple):
    """The time before which nothing is sent to a failing address, and its last error."""

    until: datetime
    cause: str


class WebhookSender:
    """Runs the jobs that send webhooks. They may use at most an eighth of a worker's slots."""

    def __init__(self, engine: Engine, settings: Settings, slots: int) -> None:
        self._policies, self._database = engine.policies, engine.database
        self._secrets = settings.webhook_secrets
        self._slots = SlotLimit(engine.database, slots // 8, "A webhook's receiver")
        self._back_offs: dict[str, _BackOff] = {}

    def deliver(self, job: JobRow) -> None:
        """Sends the job's delivery and finishes the job, or raises `RetryLater`."""
        with self._slots.release_on_wait(job), self._slots.slot():
            self._attempt(job)

    def _attempt(self, job: JobRow) -> None:
        with self._database.transaction() as tx:
            jobs.check(tx, job)
            delivery = tx.one(sa.select(WebhookDeliveryRow).filter_by(delivery_id=job.key))
            secrets = tenant_secrets(tx, self._secrets, self._policies, delivery.tenant)
        key, about = delivery.policy_keys[0], {"type": delivery.event, "webhook_id": job.key}
        address = self._policies.for_tenant(delivery.tenant).webhooks.address(delivery.policy_keys)
        if address is None:
            if tx.now < job.created_at + _POLICY_LAG:
                raise jobs.RetryLater(f"This worker's policy has no `{key}`.")
            log.warning("webhook.dropped", reason=f"The policy no longer has `{key}`.", **about)
        elif not secrets:
            raise self._record_error(job, delivery, NO_SECRET)
        else:
            try:
                self._send(delivery, address, secrets, tx.now)
            except DeliveryFailed as refusal:
                error = f"The policy's `{key}` {refusal}."
                raise self._record_error(job, delivery, error, refusal.retry_after) from None
            log.info("webhook.sent", to=key, **about)
        with self._database.transaction() as tx:
            jobs.finish(tx, job)
            tx.execute(sa.delete(WebhookDeliveryRow).filter_by(delivery_id=job.key))

    def _send(
        self, delivery: WebhookDeliveryRow, address: str, secrets: list[str], now: datetime
    ) -> None:
        if (back_off := self._back_offs.get(address)) and now < back_off.until:
            raise DeliveryFailed(back_off.cause, retry_after=(back_off.until - now).total_seconds())
        body, began = delivery.body.encode(), time.monotonic()
        try:
            post_event(address, signed_headers(secrets, delivery.delivery_id, body), body)
        except DeliveryFailed as refusal:
            if (took := time.monotonic() - began) >= _SLOW_SECONDS:
                until = now + timedelta(seconds=took) * (1 + _BACK_OFF_FACTOR)
                self._back_offs[address] = _BackOff(until, str(refusal))
            raise

    def _record_error(
        self, job: JobRow, delivery: WebhookDeliveryRow, error: str, seconds: float = 0
    ) -> jobs.RetryLater:
        """Stores a delivery's error and returns `RetryLater`. Repeated failures send an alert."""
        with self._database.transaction() as tx:
            tx.execute(
                sa.update(WebhookDeliveryRow).filter_by(delivery_id=job.key).values(error=error)
            )
            if job.delays == _ALERT_AFTER_DELAYS:
                detail = f"{error} Events are tried again for hours. See `hitl doctor`."
                raise_alert(tx, delivery.tenant, "Webhooks cannot be delivered", detail)
        return jobs.RetryLater(error, at_least=seconds)
