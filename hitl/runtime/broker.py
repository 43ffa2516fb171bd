"""Redis, through Celery. It carries job ids and nothing else, so losing it loses nothing."""

import re
import ssl
import time
from contextlib import suppress
from typing import Any, cast
from urllib.parse import SplitResult, urlsplit

from celery import Celery
from kombu import Connection

from hitl.errors import ConfigError, HitlError
from hitl.jobs import Kind, Queue
from hitl.telemetry import log

TASK = "hitl.run_job"

_PATIENCE_SECONDS = 0.5
_REST_SECONDS = 1.0
_TRANSPORT = {
    "global_keyprefix": "hitl:",
    "priority_steps": sorted({kind.priority for kind in Kind}),
    "sep": ":",
}


class BrokerUnavailable(HitlError):
    """Redis cannot be reached."""


def queue_name(queue: Queue) -> str:
    return f"hitl.{queue}"


def celery_app(url: str, **transport: Any) -> Celery:
    address = _address(url)
    app = Celery("hitl", set_as_current=False, fixups=[])
    app.conf.update(
        # These two, unlike `broker_url`, give way to no CELERY_BROKER_URL of the user's own.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options=_TRANSPORT | transport,
        task_ignore_result=True,
        task_publish_retry=False,
    )
    if address.scheme == "rediss" and "ssl_" not in address.query:
        # Left alone, kombu would accept any certificate.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return app


def _address(url: str) -> SplitResult:
    with suppress(ValueError, KeyError, TypeError):
        address = urlsplit(url)
        is_tcp = address.scheme in ("redis", "rediss") and re.fullmatch(r"/?\d*", address.path)
        if is_tcp or address.scheme == "redis+socket":
            Connection(url)  # It reads the port and the options, and connects to nothing.
            return address
    raise ConfigError("REDIS_URL must look like redis://host:6379/0, or rediss:// for TLS.")


class Broker:
    """The publishing side. Every call is bounded in time."""

    def __init__(self, url: str) -> None:
        self._app = celery_app(
            url,
            socket_timeout=_PATIENCE_SECONDS,
            socket_connect_timeout=_PATIENCE_SECONDS,
            max_retries=0,
        )
        self._app.conf.update(broker_pool_acquire_timeout=_PATIENCE_SECONDS, broker_pool_limit=64)
        self._resting_until = 0.0

    def ring(self, rings: list[tuple[int, str]]) -> None:
        """After a failure it rests, so that a frozen Redis slows few requests."""
        if time.monotonic() < self._resting_until:
            return
        try:
            # An approved tool should not wait for its card's update to be published.
            for job_id, name in sorted(
                dict(rings).items(), key=lambda ring: Kind(ring[1]).priority
            ):
                kind = Kind(name)
                self._app.send_task(
                    TASK,
                    (job_id, kind.value),
                    queue=queue_name(kind.queue),
                    priority=kind.priority,
                    ignore_result=True,
                )
        except Exception as error:  # The commit stands whatever happened here.
            self._resting_until = time.monotonic() + _REST_SECONDS
            log.warning("redis.unreachable", error=str(error), remedy="The sweep will republish.")

    def warm_up(self) -> None:
        """Pays for the first connection and Celery's imports before a request has to."""
        self._app.amqp  # noqa: B018
        with suppress(BrokerUnavailable):
            self.depths()

    def depths(self) -> dict[Kind, int]:
        """How many messages wait in the list that each kind of job joins."""
        try:
            with self._app.pool.acquire(block=True, timeout=_PATIENCE_SECONDS) as connection:
                channel = cast(Any, connection).default_channel
                lists = {
                    kind: channel._q_for_pri(queue_name(kind.queue), kind.priority) for kind in Kind
                }
                depths = {kind: channel.client.llen(name) for kind, name in lists.items()}
        except Exception as error:
            raise BrokerUnavailable(f"Redis did not answer: {error}") from error
        self._resting_until = 0.0  # Or the sweep would back off from jobs that it never published.
        return depths
