from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.system.browser.support import SCREENS, new_context, running_chromium, serving

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def chromium():
    """Not for the session: while Playwright runs, this thread can run no other event loop."""
    with running_chromium() as browser:
        yield browser


@pytest.fixture
def system(database, tmp_path):
    with serving(database, tmp_path) as served:
        yield served


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@pytest.fixture
def new_page(chromium):
    """The test fails if a page breaks the CSP, throws, opens a dialog or asks another host."""
    faults = []

    def open_page(system, screen="desktop", **options):
        context = stack.enter_context(new_context(chromium, system, screen, **options))
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on(
            "request",
            lambda sent: (
                page.url.startswith(system.url)
                and not (sent.url.startswith(system.url) or sent.is_navigation_request())
                and faults.append(sent.url)
            ),
        )
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []
