"""States that the inline harness would run straight through, and an on-call feed."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import sqlalchemy as sa

from hitl import jobs
from hitl.audit import Actor
from hitl.embedded.fake_anthropic import QuietHandler, serve
from hitl.engine.reviews.decide import decide
from hitl.runtime.registry import give_up_job
from hitl.schemas.enums import Via
from hitl.schemas.requests import DecisionRequest
from hitl.store.tables import JobRow


def approve_without_running(shop):
    """Returns the job that would run the call."""
    request = DecisionRequest(decision="APPROVED")
    decide(shop.engine, "default", shop.pending(), Actor("ana@example.com", Via.API), request)
    with shop.engine.database.transaction() as tx:
        return tx.one(sa.select(JobRow).filter_by(kind=jobs.Kind.RUN_CALL, failed_at=None))


def give_up_on(shop, job, error):
    with shop.engine.database.transaction() as tx:
        claimed = jobs.claim(tx, job.job_id, shop.engine.lease)
    give_up_job(shop.engine, claimed, error)


def calendar(email, hours=24):
    """One shift, which began an hour ago."""
    start = datetime.now(UTC) - timedelta(hours=1)
    return (
        "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nBEGIN:VEVENT\r\nUID:1\r\n"
        f"DTSTART:{start:%Y%m%dT%H%M%SZ}\r\n"
        f"DTEND:{start + timedelta(hours=1 + hours):%Y%m%dT%H%M%SZ}\r\n"
        f"ATTENDEE:mailto:{email}\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"
    ).encode()


@contextmanager
def serving_feed():
    """Set its `status` and `body`. With no status, it hangs up."""
    feed = SimpleNamespace(status=200, body=calendar("olga@example.com"), reads=0)

    class Feed(QuietHandler):
        def do_GET(self):
            feed.reads += 1
            if feed.status:
                self.answer(feed.status, feed.body, "text/calendar")

    with serve(Feed) as url:
        feed.url = f"{url}/private-key.ics"
        yield feed
