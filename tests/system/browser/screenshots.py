"""Makes the README's picture, or with a folder, pictures of every page there."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from hitl.embedded.servers import run_postgres
from hitl.store import schema
from hitl.store.database import Database
from tests.docs.pages import ROOT
from tests.support.apps.inbox_shop import a_busy_morning
from tests.support.people import ANA
from tests.system.browser.support import SCREENS, new_context, running_chromium, serving, sign_in
from tests.system.browser.tour import tour


def for_the_readme(page, system):
    sign_in(page, system, ANA)
    page.set_viewport_size(SCREENS["phone"])
    page.goto(f"/approvals/{a_busy_morning(system)['refund']}")
    page.screenshot(path=ROOT / "docs/images/inbox.png")


def of_every_page(page, system, folder):
    for name in tour(page, system):
        for screen, size in SCREENS.items():
            page.set_viewport_size(size)
            for scheme in ("light", "dark"):
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=folder / f"{name}-{screen}-{scheme}.png", full_page=True)


def main(folder=None):
    with ExitStack() as stack:
        server = stack.enter_context(run_postgres(durable=False))
        database = stack.enter_context(closing(Database(server.url)))
        schema.migrate(database)
        system = stack.enter_context(
            serving(database, Path(stack.enter_context(TemporaryDirectory())))
        )
        browser, scale = stack.enter_context(running_chromium()), 1 if folder else 2
        page = new_context(browser, system, "desktop", device_scale_factor=scale).new_page()
        if folder:
            of_every_page(page, system, Path(folder))
        else:
            for_the_readme(page, system)


if __name__ == "__main__":
    main(*sys.argv[1:])
