"""One Celery worker, serving one queue."""

import ctypes
import gc
import itertools
import os
import signal
import threading
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache
from multiprocessing.sharedctypes import RawValue
from typing import Any

from celery import Celery, signals
from celery.apps.worker import Worker as CeleryWorker
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning, WorkerLostError
from celery.utils.log import current_process_index  # type: ignore[attr-defined]
from celery.worker import state
from kombu.transport.redis import Channel as RedisChannel

from hitl import tracing
from hitl.audit.copies import open_copy
from hitl.channels import open_channel
from hitl.engine import Engine
from hitl.jobs import Kind, Queue
from hitl.logs import log
from hitl.loop import BatchesClient, ClaudeClient
from hitl.runtime.broker import TASK, Broker, celery_app, queue_name
from hitl.runtime.lease_renewal import LeaseRenewer
from hitl.runtime.startup import open_database
from hitl.runtime.tool_supervisor import IsolatedRunner
from hitl.runtime.watchdog import Progress
from hitl.runtime.worker import Worker
from hitl.settings import Settings

from .app_state import AppState

DEFAULT_SLOTS = {Queue.CONTROL: 8, Queue.TOOLS: 4, Queue.MODEL: 32}

# A reply can take minutes, and another worker can ask for it again. A tool is never handed back.
# This is less than the ten seconds that Docker allows by default.
_FINISH_SECONDS = 8
# A task waits out a database restart. Dropped, its job would wait up to four leases for the sweep.
_OUTAGE_SECONDS = 10
_MOST_CONNECTIONS = 10


def serve_queue(
    settings: Settings,
    engine: Engine,
    queue: Queue,
    slots: int,
    progress: Progress,
    app_state: AppState,
) -> int:
    """Returns the exit status."""
    progress.keep_reporting()
    stopping = RawValue(ctypes.c_bool)  # Shared with the processes of the tools slots.

    this_thread, thread_numbers = threading.local(), itertools.count()

    def slot() -> int:
        """The number of the process or thread that is running a job."""
        if forks:
            return current_process_index(base=0) or 0
        if not hasattr(this_thread, "number"):
            this_thread.number = next(thread_numbers)
        return int(this_thread.number)

    @cache
    def worker() -> Worker:
        """Made in the process that uses it, since connections do not survive a fork."""
        return replace(
            _worker(settings, engine, queue, slots, app_state),
            is_stopping=lambda: stopping.value,
            note_progress=lambda extra_seconds: progress.working(slot(), extra_seconds),
        )

    def stop() -> None:
        stopping.value = True
        if state.should_stop is None and not forks:
            _hand_back_after(min(_FINISH_SECONDS, engine.lease.total_seconds()), worker().leases)
        state.should_stop = os.EX_OK  # type: ignore[assignment]

    def count_lost_child(exception: Exception, args: tuple[int, str], **details: Any) -> None:
        if isinstance(exception, WorkerLostError):
            with closing(open_database(settings)) as database:
                mourner = Worker(
                    replace(engine, database=database), LeaseRenewer(database, engine.lease)
                )
                mourner.count_crash(args[0], Kind(args[1]))

    gc.disable()  # Start-up makes many objects and no garbage.
    forks = queue is Queue.TOOLS
    if forks:
        _on(signals.worker_process_init, _leave_stopping_to_the_parent)
        # The process that this one replaces may have died in the middle of a job.
        _on(signals.worker_process_init, lambda: progress.idle(slot()))
        _on(signals.worker_process_init, worker)
        _on(signals.worker_process_shutdown, tracing.flush)
        signals.task_failure.connect(count_lost_child, weak=False)
    else:
        worker().leases.keep_renewing()
    _on(signals.setup_logging, lambda: None)  # Celery leaves logging to whoever listens to this.
    _on(signals.worker_ready, lambda: log.info("worker.ready", queue=queue.value, slots=slots))

    app = _celery(settings)

    @app.task(name=TASK, shared=False)  # Or the user's Celery app would have it too.
    def run_job(job_id: int, kind: str) -> None:
        progress.working(slot())
        try:
            worker().run(job_id, Kind(kind), patience=_OUTAGE_SECONDS)
        finally:
            progress.idle(slot())

    class StopsInOrder(CeleryWorker):
        def install_platform_tweaks(self, worker: object) -> None:
            """Celery's own handlers print plain text, and some of them abandon running tools."""
            signal.signal(signal.SIGTERM, lambda number, frame: stop())

        def stop(self, *args: Any, **options: Any) -> None:
            log.info("worker.stopping", queue=queue.value)
            super().stop(*args, **options)

    warnings.simplefilter("ignore", SecurityWarning)  # It is about pickle, which we refuse.
    celery_worker = StopsInOrder(
        app=app,
        hostname=f"hitl-{queue}-{os.getpid()}",
        queues=[queue_name(queue)],
        pool_cls="prefork" if forks else "threads",
        concurrency=slots,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    warnings.simplefilter("ignore", CPendingDeprecationWarning)  # About a default that we override.
    gc.freeze()  # Or each full collection would stall a job while it walked the libraries.
    gc.enable()
    celery_worker.start()
    tracing.flush()
    return int(celery_worker.exitcode or 0)


def _worker(
    settings: Settings, engine: Engine, queue: Queue, slots: int, app_state: AppState
) -> Worker:
    broker = Broker(settings.require_redis_url())
    broker.warm_up()
    database = open_database(settings, broker=broker, connections=min(slots + 1, _MOST_CONNECTIONS))
    engine = replace(engine, database=database)
    place = settings.hitl_audit_copy
    claude = ClaudeClient() if queue is Queue.MODEL else None
    return Worker(
        engine,
        LeaseRenewer(database, engine.lease),
        runner=IsolatedRunner(engine.app, app_state.restore) if queue is Queue.TOOLS else None,
        model=claude,
        batches=BatchesClient(claude) if claude else None,
        channel=open_channel(engine, settings, slots) if queue is Queue.CONTROL else None,
        audit_copy=open_copy(place) if place and queue is Queue.CONTROL else None,
    )


def _celery(settings: Settings) -> Celery:
    # The sweep redelivers. Kombu would keep copies in Redis, and dump them to files if it is down.
    RedisChannel.do_restore = False
    app = celery_app(
        settings.require_redis_url(),
        socket_timeout=5,
        socket_connect_timeout=5,
        ack_emulation=False,
    )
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


def _hand_back_after(seconds: float, leases: LeaseRenewer) -> None:
    def leave() -> None:
        leases.hand_back()
        os._exit(0)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()


def _leave_stopping_to_the_parent() -> None:
    """TERM sent to a whole group reaches Celery's children too, which would exit in mid-call."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
