"""An on-call feed names reviewers, so it is never read unencrypted from another machine."""

import pytest

from hitl.embedded.fake_anthropic import QuietHandler, serve
from hitl.errors import PolicyError
from hitl.maintenance import rotations


def test_plain_http_is_refused_before_it_is_sent_even_after_a_redirect(monkeypatch):
    asked = []

    class Feed(QuietHandler):
        def do_GET(self):
            asked.append(self.path)
            moved = {"Location": "/plain"} if self.path == "/moved" else {}
            self.answer(302 if moved else 200, b"calendar", "text/calendar", moved)

    with serve(Feed) as url:
        assert rotations._fetch(f"{url}/moved") == b"calendar"
        asked.clear()
        monkeypatch.setattr(rotations, "is_unencrypted", lambda address: address.endswith("/plain"))
        for path in ("/plain", "/moved"):
            with pytest.raises(PolicyError, match="Use https://"):
                rotations._fetch(url + path)
    assert asked == ["/moved"]
