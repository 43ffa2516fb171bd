"""The inbox on a port of its own, and Chromium."""

import logging
import socket
import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from tests.support.fakes.smtp import SmtpServer
from tests.support.programs import require
from tests.support.web import Office

SCREENS = {"phone": {"width": 375, "height": 740}, "desktop": {"width": 1280, "height": 860}}

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

logging.getLogger("werkzeug").setLevel(logging.ERROR)


@contextmanager
def running_chromium():
    program = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


@contextmanager
def serving(database, folder, **settings):
    """An office that sends real mail. Its address is `url`."""
    with socket.create_server(("127.0.0.1", 0)) as listener, SmtpServer() as smtp:
        host, port = listener.getsockname()
        url = f"http://{host}:{port}"
        office = Office(database, folder / "policy.toml", smtp, hitl_public_url=url, **settings)
        office.url = url
        server = make_server(host, port, office.app, threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield office
        finally:
            server.shutdown()
            server.server_close()


def new_context(browser, office, screen, **options):
    usual = {"locale": "en-GB", "timezone_id": "Europe/Berlin", "has_touch": screen == "phone"}
    return browser.new_context(base_url=office.url, viewport=SCREENS[screen], **usual | options)


def sign_in(page, office, email, **how):
    name, value = office.session(email, **how)
    page.context.add_cookies([{"name": name, "value": value, "url": office.url}])


def press(page, name):
    """A button that leads to another page."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def choose(page, name):
    page.get_by_role("radio", name=name, exact=True).check()


def sticks_out(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
