"""Redis, through Celery. It holds only ids and a public key, so losing it loses no work."""

import json
import re
import ssl
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from operator import attrgetter
from typing import Any, cast
from urllib.parse import SplitResult, urlsplit

from celery import Celery
from kombu import Connection, Consumer
from redis import Redis, RedisError, ResponseError

from hitl.errors import BrokerUnavailable, ConfigError
from hitl.jobs import LANES, Kind, Lane, Queue
from hitl.logs import log
from hitl.store.commit_log import MAX_COMMITS, Commit, KnownCommits
from hitl.store.transaction import JobMessage

TASK = "hitl.run_job"

_PATIENCE_SECONDS = 0.5
_REST_SECONDS = 1.0
_ROUND_TRIP_SECONDS = 3
# A worker pops from several lists at once. In cluster mode they must share a {hash tag} for that.
KEY_PREFIX = "hitl:{hitl}:"
_TRANSPORT = {
    "global_keyprefix": KEY_PREFIX,
    "priority_steps": sorted({lane.priority for lane in LANES}),
    "sep": ":",
}
_AUDIT_KEY = f"{KEY_PREFIX}audit-key"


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
            # It reads the port and the options, and connects to nothing. With no `ssl`, it warns.
            Connection(url, ssl=True)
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
        self._plain: Redis | None = None

    def publish(self, rings: list[JobMessage]) -> None:
        """After a failure it rests, so that a frozen Redis slows few requests."""
        if time.monotonic() < self._resting_until:
            return
        messages: dict[Lane, list[str]] = defaultdict(list)
        for job_id, kind, is_behind in {ring.job_id: ring for ring in rings}.values():
            lane = Lane(Kind(kind), is_behind)
            messages[lane].append(_message(job_id, lane))
        try:
            with self._channel() as channel:
                # An approved tool should not wait for its card's update to be published.
                for lane in sorted(messages, key=attrgetter("priority")):
                    channel.client.lpush(_list_of(channel, lane), *messages[lane])
        except Exception as error:  # The commit stands whatever happened here.
            self._rest(error)

    def warm_up(self) -> None:
        """Pays for the first connection before a request has to."""
        with suppress(BrokerUnavailable):
            self.depths()

    def depths(self) -> dict[Lane, int]:
        """How many messages wait in each lane's list."""
        try:
            with self._channel() as channel:
                lists = {lane: _list_of(channel, lane) for lane in LANES}
                names, questions = set(lists.values()), channel.client.pipeline(transaction=False)
                for name in names:
                    questions.llen(name)
                lengths = dict(zip(names, questions.execute(), strict=True))
        except Exception as error:
            raise BrokerUnavailable(f"Redis did not answer: {error}") from error
        self._resting_until = 0.0  # Or the sweep would back off from jobs that it never published.
        return {lane: lengths[name] for lane, name in lists.items()}

    def send_test_job(self) -> None:
        """Publishes a message and takes it as a worker would, through a queue that no worker has.

        A Redis that answers may still refuse either: a replica, a full one, or one with an ACL.
        """
        name = f"hitl.doctor-{uuid.uuid4().hex}"
        queue = self._app.amqp.queues[name]
        try:
            with (
                self._app.connection_for_read(transport_options={"ack_emulation": False}) as own,
                Consumer(own, [queue], no_ack=True, on_message=lambda message: None),
            ):
                channel = cast(Any, own).default_channel
                try:
                    channel.client.lpush(name, _message(0, Lane(Kind.TIMER)))
                    own.drain_events(timeout=_ROUND_TRIP_SECONDS)
                finally:
                    with suppress(RedisError), self._client() as client:
                        bindings = channel.keyprefix_queue, channel.keyprefix_binding_permanent
                        keys = name, *(each % name for each in bindings)
                        client.delete(*(KEY_PREFIX + key for key in keys))
        except Exception as error:
            raise BrokerUnavailable(f"No job can go through Redis: {error}") from error

    def append_commits(self, installation: uuid.UUID, commits: list[Commit]) -> None:
        name = _commit_list(installation)
        entries = [f"{each.salt} {each.after_seq} {each.at.isoformat()}" for each in commits]
        with self._client() as client:
            if client.rpush(name, *entries) > 2 * MAX_COMMITS:
                client.ltrim(name, -MAX_COMMITS, -1)

    def read_commits(self, installation: uuid.UUID) -> KnownCommits:
        name = _commit_list(installation)
        with self._client() as client:
            questions = client.pipeline(transaction=False)
            questions.lrange(name, -MAX_COMMITS, -1)
            questions.set(f"{name}:id", str(uuid.uuid4()), nx=True).get(f"{name}:id").info("server")
            entries, _, list_id, server = questions.execute(raise_on_error=False)
            if isinstance(entries, Exception):
                raise entries
        commits = [
            Commit(uuid.UUID(salt), int(after_seq), datetime.fromisoformat(at))
            for salt, after_seq, at in (entry.decode().split() for entry in entries)
        ]
        # A flush changes the list's id, and a restart or a failover of Redis changes its run id.
        if isinstance(list_id, bytes) and isinstance(server, dict) and "run_id" in server:
            return KnownCommits(commits, log_id=f"{list_id.decode()}/{server['run_id']}")
        return KnownCommits(commits)

    def audit_key(self) -> str | None:
        """Returns the public key that beat last sealed the audit trail with, if Redis has it."""
        with self._client() as client:
            key: bytes | None = client.get(_AUDIT_KEY)
        return key.decode() if key else None

    def set_audit_key(self, key: str) -> None:
        with self._client() as client:
            client.set(_AUDIT_KEY, key)

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """A plain client, since kombu's adds its prefix to the keys of some commands only."""
        if time.monotonic() < self._resting_until:
            raise BrokerUnavailable
        try:
            with self._channel() as channel:
                self._plain = self._plain or Redis(connection_pool=channel.client.connection_pool)
            yield self._plain
        except ResponseError as error:  # It did answer, so jobs may still be published.
            raise BrokerUnavailable(f"Redis refused: {error}") from error
        except Exception as error:
            self._rest(error)
            raise BrokerUnavailable(f"Redis did not answer: {error}") from error

    def _rest(self, error: Exception) -> None:
        self._resting_until = time.monotonic() + _REST_SECONDS
        log.warning("redis.unreachable", error=str(error), remedy="The sweep will republish.")

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        with self._app.pool.acquire(block=True, timeout=_PATIENCE_SECONDS) as connection:
            yield cast(Any, connection).default_channel


def _commit_list(installation: uuid.UUID) -> str:
    return f"{KEY_PREFIX}commits:{installation}"


def _list_of(channel: Any, lane: Lane) -> str:
    return str(channel._q_for_pri(queue_name(lane.kind.queue), lane.priority))


def _message(job_id: int, lane: Lane) -> str:
    """Celery's task message, version 2. `send_task` takes ten times as long to make one."""
    tag = str(uuid.uuid4())
    return json.dumps(
        {
            "body": json.dumps([[job_id, lane.kind], {}, {}]),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"lang": "py", "task": TASK, "id": tag, "ignore_result": True},
            "properties": {
                "delivery_tag": tag,
                "delivery_info": {"exchange": "", "routing_key": queue_name(lane.kind.queue)},
                "priority": lane.priority,
            },
        }
    )
