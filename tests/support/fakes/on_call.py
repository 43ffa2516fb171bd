"""An on-call calendar feed."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from hitl.embedded.fake_anthropic import QuietHandler, serve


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
