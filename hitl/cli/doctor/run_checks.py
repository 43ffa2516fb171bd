"""Runs the checks. Whatever is frozen, it ends in time."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import TypeVar

from hitl.app import load_app
from hitl.cli import explain
from hitl.cli.doctor import app_checks, database_checks, service_checks
from hitl.cli.doctor.results import CheckContext, CheckResult, CheckResults, fail, ok, skip
from hitl.cli.environment import read_dev_file
from hitl.errors import ConfigError, DatabaseUnavailable
from hitl.jobs import Queue
from hitl.policy import Policies
from hitl.runtime.startup import open_database, optional_broker
from hitl.sandbox.runner import all_sandboxes
from hitl.settings import Settings
from hitl.store import schema

T = TypeVar("T")
NamedResults = Iterator[tuple[str, CheckResult]]
"""Each finding, with the name of its check."""

PATIENCE_SECONDS = 15.0

_IN_THE_DATABASE = {
    "web": database_checks.check_web,
    "workers": database_checks.check_workers,
    "beat": database_checks.check_beat,
    "policy in force": database_checks.check_policy_in_force,
    "on call": database_checks.check_on_call,
    "cards": database_checks.check_cards,
    "unsent mail": service_checks.check_unsent_mail,
    "unsent events": service_checks.check_unsent_events,
    "audit seals": database_checks.check_audit_seals,
    "audit copy": database_checks.check_audit_copy,
    "jobs": database_checks.check_jobs,
    "holds": database_checks.check_holds,
}
PROCESSES = ("web", *Queue, "beat")
# Checks of settings that only some processes need. Every process needs what the others check.
_ONLY_FOR: dict[str, set[str]] = {
    "api key": {Queue.MODEL},
    "sandbox": {Queue.TOOLS},
    "audit seals": {"beat"},
    **{name: {"web", Queue.CONTROL} for name in ("slack", "secret key", "public url", "mail")},
    "oidc": {"web"},
}


def run_all(settings: Settings, process: str | None = None) -> NamedResults:
    """With one of `PROCESSES`, it leaves out the checks of what only other processes need."""
    left_out = {name for name, needs in _ONLY_FOR.items() if process and process not in needs}
    yield from _named("settings", app_checks.check_settings)
    not_the_apps = set(all_sandboxes)
    app = yield from _load("app", partial(load_app, settings.hitl_app))
    if app:
        yield from _named("app", app_checks.check_app, app, settings.hitl_app)
    policies = yield from _load("policy", partial(Policies, settings.hitl_policy, app))
    if policies:
        yield from _named("policy", app_checks.check_policy, policies, app)
    dev = read_dev_file()
    under_dev = dev is not None and dev.env.get("DATABASE_URL") == settings.database_url
    deployment = CheckContext(settings, app, policies, under_dev)
    reports = {
        "database": _in_the_database(deployment, left_out),
        "redis": _named("redis", service_checks.check_redis, deployment),
        "api key": _named("api key", service_checks.check_api_key, deployment),
        "slack": _named("slack", service_checks.check_slack, deployment),
        "secret key": _named("secret key", service_checks.check_secret_key, deployment),
        "public url": _named("public url", service_checks.check_public_url, deployment),
        "mail": _named("mail", service_checks.check_mail, deployment),
        "webhooks": _named("webhooks", service_checks.check_webhooks, deployment),
        "oidc": _named("oidc", service_checks.check_oidc, deployment),
    }
    yield from _run_in_parallel({name: reports[name] for name in reports if name not in left_out})
    if "sandbox" not in left_out:
        yield from _named("sandbox", app_checks.check_sandboxes, set(all_sandboxes) - not_the_apps)
    yield from _named("shutdown", app_checks.check_shutdown, app)


def _load(name: str, load: Callable[[], T]) -> Generator[tuple[str, CheckResult], None, T | None]:
    try:
        return load()
    except ConfigError as error:
        yield name, fail(str(error))
        return None


def _named(name: str, check: Callable[..., CheckResults], *arguments: object) -> NamedResults:
    """A check that breaks is one more finding, and the others go on."""
    try:
        for finding in check(*arguments):
            yield name, finding
    except Exception as error:
        yield name, fail(explain(error))


def _in_the_database(deployment: CheckContext, left_out: set[str]) -> NamedResults:
    broker = optional_broker(deployment.settings)
    try:
        with closing(open_database(deployment.settings, broker=broker)) as database:
            schema.require_current(database)
            with database.transaction():  # This fails if the database is read-only.
                url = database.engine.url
            place = f"{url.database} on {url.host or url.query.get('host', 'this machine')}"
            yield "database", ok(f"{place} answers, and is migrated.")
            yield from (("restore", finding) for finding in database_checks.check_restore(database))
            for name, check in _IN_THE_DATABASE.items():
                if name in left_out:
                    continue
                with database.snapshot() as tx:
                    found = list(check(deployment, tx))
                yield from ((name, finding) for finding in found)
            return
    except DatabaseUnavailable as error:
        yield "database", fail(f"{error}\nBring it back, or correct DATABASE_URL.")
    except Exception as error:
        yield "database", fail(explain(error))
    yield "processes", skip("Processes, cards, jobs and holds are checked through the database.")


def _run_in_parallel(reports: dict[str, NamedResults]) -> NamedResults:
    """On daemon threads, which a frozen server cannot make the command wait for."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    found: dict[str, list[tuple[str, CheckResult]]] = {name: [] for name in reports}
    threads = {
        name: threading.Thread(target=found[name].extend, args=[report], daemon=True)
        for name, report in reports.items()
    }
    for thread in threads.values():
        thread.start()
    for name, thread in threads.items():
        thread.join(max(deadline - time.monotonic(), 0))
        frozen = thread.is_alive()
        yield from list(found[name])
        if frozen:
            advice = "It may be frozen or overloaded, or a firewall may drop the connection."
            yield name, fail(f"No answer in {PATIENCE_SECONDS:g}s. {advice}")
