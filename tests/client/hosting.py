"""The bank's hosted agent, over a socket."""

from contextlib import contextmanager

from hitl.policy import Policies
from tests.support.api import Site
from tests.support.apps import api_shop
from tests.webhooks.api.test_docs import served


@contextmanager
def hosted(database, folder, before_request=lambda: None):
    (folder / "bank.toml").write_text(api_shop.POLICY)
    site = Site(database, Policies(folder / "bank.toml"))
    site.app.before_request(before_request)
    with served(site) as url:
        yield site, url
