"""The inbox over a real database, and the people who use it."""

import re
from html import unescape
from html.parser import HTMLParser
from urllib.parse import urlsplit

import sqlalchemy as sa

from hitl.audit import SYSTEM, SignIn
from hitl.channels.registry import ChannelDispatcher
from hitl.engine.admission.external import request_action
from hitl.identity import sessions
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.schemas.requests import ActionRequest
from hitl.settings import Settings
from hitl.store.database import DEFAULT_LEASE
from hitl.store.tables import CallRow
from hitl.testing import Harness, say
from hitl_webhooks.app import create_app
from tests.support.apps.inbox_shop import POLICY, shop


class Office(Harness):
    def __init__(self, database, policy_path, smtp=None, **settings):
        self.ran, self.smtp, self.policy_path = [], smtp, policy_path
        if not policy_path.exists():
            policy_path.write_text(POLICY)
        usual = {"hitl_secret_key": "k" * 64, "hitl_public_url": "http://localhost"}
        if smtp:
            usual |= {"smtp_url": smtp.url, "hitl_mail_from": "hitl@example.com"}
        self.settings = Settings(**usual | settings)
        self.engine = build_engine(database, shop(self.ran), Policies(policy_path), DEFAULT_LEASE)
        self.app = create_app(self.settings, self.engine)
        # With no server, each mail would be retried for all the hours that a test lets pass.
        super().__init__(
            self.engine, channel=smtp and ChannelDispatcher(self.engine, self.settings)
        )

    def begin(self, *replies, input="Please help", **options):
        return self.start("support", input, replies=[*replies, say("Done")], **options)

    def ask(self, *replies, **options):
        """The id of the first approval that these replies lead to."""
        return self.begin(*replies, **options).pending_approvals[0]

    def ask_from_outside(self, **body):
        request = ActionRequest.parse({"workflow_id": "wf-90124", **body})
        asked = request_action(self.engine, "default", SYSTEM, request, str)
        self.work()
        return asked.approval_id

    def lose(self, *replies, **options):
        """The id of the unknown outcome that these replies lead to."""
        return self.resolution_of(self.begin(*replies, **options).calls[-1].call_id)

    def resolution_of(self, call_id):
        with self.engine.database.snapshot() as tx:
            return tx.value(sa.select(CallRow.resolution_id).filter_by(call_id=call_id))

    def script(self, workflow_id, *replies):
        self._script.extend(workflow_id, replies)

    def work(self):
        """Does what the workers would, and returns all that has run."""
        self.advance("0s")
        return self.ran

    def change_policy(self, text):
        self.policy_path.write_text(text)
        self.engine.policies.refresh()

    def events(self, name):
        return [each for each in self.audit() if each.event == name]

    def session(self, email, **how):
        """The cookie of someone who has just signed in."""
        with self.engine.database.transaction() as tx:
            visitor = sessions.SignedInUser(email, SignIn(tx.now, **how))
            secret = sessions.start(tx, self.engine.policies, visitor)
        return self.app.config["SIGN_IN_COOKIE_NAME"], secret

    def person(self, email, **how):
        client = self.app.test_client()
        client.set_cookie(*self.session(email, **how))
        return Person(client)

    def stranger(self):
        return Person(self.app.test_client(use_cookies=False))

    def link(self, email):
        """The path of the link in their latest mail."""
        self.work()
        return urlsplit(next(url for url in self.smtp.to(email)[-1].links if "/m/" in url)).path


class Person:
    def __init__(self, client):
        self.client = client

    def get(self, path, **query):
        return Page(self, self.client.get(path, query_string=query or None))

    def open(self, review_id):
        return self.get(f"/approvals/{review_id}")

    def post(self, path, form):
        return Page(self, self.client.post(path, data=form, follow_redirects=True))

    def listed(self, path="/approvals", **query):
        page = self.get(path, **query)
        assert page.status == 200, page.text
        return re.findall(r'href="/approvals/((?:apr|res)_\w+)"', page.html)


class Page:
    def __init__(self, person, response):
        self.person, self.response = person, response
        self.status, self.html, self.path = (
            response.status_code,
            response.text,
            response.request.path,
        )
        self.text = " ".join(unescape(re.sub(r"<[^>]*>", "", self.html)).split())
        self.form = _Form(self.html).fields

    def __contains__(self, words):
        return words in self.text

    def __repr__(self):
        return f"<{self.status} {self.text}>"

    @property
    def buttons(self):
        return re.findall(r'name="answer" value="(\w+)"', self.html)

    @property
    def alert(self):
        """The markup of what is announced. It must have the focus, and stand above the title."""
        assert self.html.count("autofocus") == 1
        return re.search(r'(?s)role="alert" tabindex="-1" autofocus>(.*?)<h1', self.html)[1]

    def send(self, answer=None, *, to=None, params=(), **typed):
        """Posts the form as a browser would, with `params` typed into the edit's fields."""
        typed |= {f"param.{name}": text for name, text in dict(params).items()}
        form = self.form | typed | ({"answer": answer} if answer else {})
        crlf = {name: re.sub(r"\r\n?|\n", "\r\n", text) for name, text in form.items()}
        return self.person.post(to or self.path, crlf)


class _Form(HTMLParser):
    """What the page's fields would send if nobody touched them."""

    def __init__(self, html):
        super().__init__()
        self.fields, self._select, self._textarea = {}, None, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input" and (
            "checked" in given or given.get("type") not in ("radio", "checkbox")
        ):
            self.fields[given["name"]] = given.get("value", "on")
        elif tag == "select":
            self._select = given["name"]
        elif tag == "option" and ("selected" in given or self._select not in self.fields):
            self.fields[self._select] = given["value"]
        elif tag == "textarea":
            self._textarea = given.get("name")

    def handle_data(self, data):
        if self._textarea:
            self.fields[self._textarea], self._textarea = data.removeprefix("\n"), None
