"""`hitl worker`: a pool for each queue, which live and die together."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Sequence
from multiprocessing.connection import wait

from celery import platforms

from hitl.engine import Engine
from hitl.jobs import Queue
from hitl.runtime.broker import celery_app
from hitl.runtime.wiring import open_engine
from hitl.settings import Settings
from hitl.telemetry import log

from .pool import DEFAULT_SLOTS, serve_queue


def serve(settings: Settings, queues: Sequence[Queue], concurrency: int | None = None) -> int:
    """Returns the exit status. `concurrency` is the slots of each queue."""
    celery_app(settings.require_redis_url())
    engine = open_engine(settings)
    os.environ.setdefault("C_FORCE_ROOT", "1")  # Its warning is about pickle, which we refuse.
    pools = [
        multiprocessing.get_context("fork").Process(
            target=_pool,
            args=(settings, engine, queue, concurrency or DEFAULT_SLOTS[queue]),
            name=queue,
        )
        for queue in dict.fromkeys(queues)
    ]
    for pool in pools:
        pool.start()
    stopping = False

    def stop(*details: object) -> None:
        nonlocal stopping
        stopping = True
        for pool in pools:
            pool.terminate()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    wait([pool.sentinel for pool in pools])
    asked_to_stop = stopping
    if not asked_to_stop:
        log.error("worker.pool_lost", remedy="Stopping, for the supervisor to start us afresh.")
        stop()
    for pool in pools:
        pool.join()
    return 0 if asked_to_stop else 1


def _pool(settings: Settings, engine: Engine, queue: Queue, slots: int) -> None:
    platforms.set_pdeathsig("SIGKILL")  # type: ignore[attr-defined]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Until Celery takes it: our parent sends TERM.
    sys.exit(serve_queue(settings, engine, queue, slots))
