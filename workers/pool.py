"""One Celery worker, serving one queue."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

from celery import Celery, signals

from hitl.channels import open_channel
from hitl.engine import Engine
from hitl.jobs import Kind, Queue
from hitl.loop import Claude
from hitl.runtime.broker import TASK, Broker, celery_app, queue_name
from hitl.runtime.isolation import IsolatedRunner
from hitl.runtime.keeping import Leases
from hitl.runtime.wiring import open_database
from hitl.runtime.worker import Worker
from hitl.settings import Settings
from hitl.telemetry import log
from hitl.upkeep.heartbeats import Heartbeat

DEFAULT_SLOTS = {Queue.CONTROL: 8, Queue.TOOLS: 4, Queue.MODEL: 32}

# A reply can take minutes, and another worker can ask for it again. A tool is never handed back.
_FINISH_SECONDS = 10
_MOST_CONNECTIONS = 10


def serve_queue(settings: Settings, engine: Engine, queue: Queue, slots: int) -> int:
    """Returns the exit status."""

    @cache
    def worker() -> Worker:
        """Made in the process that uses it, since connections do not survive a fork."""
        return _worker(settings, engine, queue, slots)

    forks = queue is Queue.TOOLS
    if forks:
        _on(signals.worker_process_init, worker)
    else:
        leases = worker().leases
        leases.keep_renewing()
        _on(signals.worker_shutting_down, lambda: _hand_back_soon(leases))
    _on(signals.setup_logging, lambda: None)  # Celery leaves logging to whoever listens to this.
    _on(signals.worker_ready, lambda: log.info("worker.ready", queue=queue.value, slots=slots))

    app = _celery(settings)

    @app.task(name=TASK)
    def run_job(job_id: int, kind: str) -> None:
        with _deferring_stop() if forks else nullcontext():
            worker().run(job_id, Kind(kind))

    # The stubs know neither this class nor its options.
    celery_worker = getattr(app, "Worker")(  # noqa: B009
        hostname=f"hitl-{queue}-{os.getpid()}",
        queues=[queue_name(queue)],
        pool_cls="prefork" if forks else "threads",
        concurrency=slots,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    with Heartbeat(engine, queue).beating():
        celery_worker.start()
    return int(celery_worker.exitcode or 0)


def _worker(settings: Settings, engine: Engine, queue: Queue, slots: int) -> Worker:
    database = open_database(
        settings,
        doorbell=Broker(settings.require_redis_url()).ring,
        connections=min(slots + 1, _MOST_CONNECTIONS),
    )
    engine = replace(engine, database=database)
    leases = Leases(database, engine.lease)
    match queue:
        case Queue.CONTROL:
            return Worker(engine, leases, channel=open_channel(engine, settings))
        case Queue.TOOLS:
            return Worker(engine, leases, runner=IsolatedRunner(engine.app))
        case Queue.MODEL:
            return Worker(engine, leases, model=Claude())


def _celery(settings: Settings) -> Celery:
    app = celery_app(settings.require_redis_url(), socket_timeout=5, socket_connect_timeout=5)
    app.conf.update(
        # Together these keep a busy worker from taking what an idle one could do.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        worker_redirect_stdouts=False,
        worker_proc_alive_timeout=60,
    )
    return app


def _on(event: Any, action: Callable[[], object]) -> None:
    event.connect(lambda **details: action(), weak=False)


def _hand_back_soon(leases: Leases) -> None:
    def leave() -> None:
        leases.hand_back()
        os._exit(0)

    timer = threading.Timer(_FINISH_SECONDS, leave)
    timer.daemon = True
    timer.start()


@contextmanager
def _deferring_stop() -> Iterator[None]:
    """TERM sent to a whole group reaches Celery's children too, which would exit in mid-call."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
