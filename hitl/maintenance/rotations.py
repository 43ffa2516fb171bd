"""Reads on-call calendars into the database, so that no decision waits for a feed."""

import time
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

from hitl import jobs
from hitl.alerts import raise_alert
from hitl.engine import Engine
from hitl.errors import PolicyError
from hitl.identity import roster
from hitl.policy import Policies, Shift, parse_shifts
from hitl.policy.rotation import MAX_BYTES
from hitl.policy.spec import is_feed
from hitl.settings import is_unencrypted
from hitl.store.tables import JobRow
from hitl.store.transaction import Tx
from hitl.text import digest_of

JOB_KIND = "rotation"
"""The kind of job that reads an on-call calendar. Its key is a hash of the calendar's address."""
READ_EVERY = timedelta(minutes=5)
NOBODY_ON_CALL = "Nobody is on call now."

_FETCH_SECONDS = 20


def groups_by_source(policies: Policies) -> dict[str, list[tuple[str, str]]]:
    """Returns the (tenant, group name) pairs that use each on-call calendar."""
    groups = defaultdict(list)
    for tenant, policy in policies.by_tenant().items():
        for name, group in policy.groups.items():
            if group.on_call:
                groups[group.on_call].append((tenant, name))
    return groups


def schedule(tx: Tx, policies: Policies) -> None:
    for source in groups_by_source(policies):
        jobs.ensure(tx, JOB_KIND, digest_of(source))


def refresh(engine: Engine, job: JobRow) -> None:
    """Reads and stores one calendar, and alerts the groups that use it to any new problem."""
    groups = groups_by_source(engine.policies)
    source = next((source for source in groups if digest_of(source) == job.key), None)
    with engine.database.transaction() as tx:
        if source is None:
            jobs.finish(tx, job)
            return
        before = roster.get_rotation(tx, source)
    shifts, problem = None, None
    try:
        shifts = fetch_shifts(source, tx.now)
    except PolicyError as error:
        problem = str(error)
    with engine.database.transaction() as tx:
        jobs.release(tx, job, READ_EVERY, failures=0)
        if shifts is not None:
            stored = roster.store_shifts(tx, source, shifts)
            problem = None if roster.on_call_now(tx, stored) else NOBODY_ON_CALL
        if problem:
            roster.store_error(tx, source, problem)
        if problem and problem != (before and before.error):
            for tenant, group in groups[source]:
                detail = f"{problem} While nobody is known to be on call, its fixed members decide."
                title = f"The on-call calendar of group `{group}` needs care"
                raise_alert(tx, tenant, title, detail)


def fetch_shifts(source: str, now: datetime) -> list[Shift]:
    """Returns an on-call calendar's shifts from now until well after a stored copy would expire."""
    return parse_shifts(_read(source), now, now + 2 * roster.MAX_CALENDAR_AGE)


def _read(source: str) -> bytes:
    if is_feed(source):
        return _fetch(source)
    try:
        with Path(source).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"The on-call calendar cannot be read: {error.strerror}.") from None


def _fetch(url: str) -> bytes:
    """Downloads a feed. Errors leave out its address, since the address is a secret."""
    import httpx2

    def require_tls(request: httpx2.Request) -> None:
        if is_unencrypted(str(request.url)):
            raise PolicyError(
                "The on-call feed is at an http:// address, or redirects to one, where anyone on "
                "the network could make themselves a reviewer. Use https://."
            )

    content, deadline = b"", time.monotonic() + _FETCH_SECONDS
    try:
        with (
            httpx2.Client(timeout=10, event_hooks={"request": [require_tls]}) as client,
            client.stream("GET", url, follow_redirects=True) as response,
        ):
            if not response.is_success:
                raise PolicyError(f"The on-call feed answered {response.status_code}.")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_BYTES:
                    break
                if time.monotonic() > deadline:
                    raise PolicyError(f"The on-call feed took over {_FETCH_SECONDS} seconds.")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise PolicyError(f"The on-call feed cannot be reached ({type(error).__name__}).") from None
    return content
