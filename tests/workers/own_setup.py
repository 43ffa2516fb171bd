"""An existing application's own Celery, logging and signals, set up when it is imported."""

import logging.config
import multiprocessing
import os
import signal
import warnings
from pathlib import Path

import celery
import structlog

own_celery = celery.Celery("shop", broker=os.environ["REDIS_URL"])
own_celery.conf.task_default_queue = "shop"


@celery.shared_task
def send_receipt(origin):
    pass


@celery.signals.worker_ready.connect
@celery.signals.task_prerun.connect
def for_the_shops_workers(sender, **details):
    if sender.app is not own_celery:
        Path("fired").touch()


@celery.signals.before_task_publish.connect
def stamp(headers, **details):
    headers["stamped"] = True


logging.config.dictConfig(
    {
        "version": 1,
        "formatters": {"own": {"format": "shop: %(message)s"}},
        "handlers": {"own": {"class": "logging.StreamHandler", "formatter": "own"}},
        "root": {"handlers": ["own"], "level": "INFO"},
    }
)
structlog.contextvars.bind_contextvars(name="shop")
signal.signal(signal.SIGUSR1, lambda number, frame: None)
multiprocessing.set_start_method("spawn", force=True)


def process_state():
    return {
        "celery": celery.current_app.main,
        "task": repr(celery.current_task),
        "environment": dict(os.environ),
        "signals": [repr(signal.getsignal(n)) for n in (signal.SIGUSR1, signal.SIGHUP)],
        "warnings": [each for each in map(repr, warnings.filters) if "celery" in each],
        "log_context": structlog.contextvars.get_contextvars(),
        "start_method": multiprocessing.get_start_method(),
    }


def use_own_setup(origin):
    """Returns what is no longer as it was at import."""
    logging.getLogger("shop").info("sent from %s", origin)
    send_receipt.delay(origin)
    send_receipt.apply([origin]).get()  # A Celery worker forbids waiting for a result.
    return [name for name, value in process_state().items() if value != _AT_IMPORT[name]]


send_receipt.delay("import")
_AT_IMPORT = process_state()
