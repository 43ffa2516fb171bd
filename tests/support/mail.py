"""Follows the links in a mail."""

import re
from urllib.parse import urlsplit

from hitl.identity import review_links
from tests.support.apps.mail_shop import SITE


def read_link(system, token):
    with system.database.transaction() as tx:
        return review_links.read(tx, token)


def token_in(mail):
    (token,) = set(re.findall(rf"{SITE}/m/([\w.-]+)", mail.text))
    return token


def path_of(url):
    return urlsplit(url)._replace(scheme="", netloc="").geturl()


def submit(browser, page, action, headers=None, **fields):
    """Posts to `action` with the CSRF token of `page`."""
    token = re.search(r'name="csrf_token" value="([^"]+)"', browser.get(page).text)[1]
    return browser.post(action, data={"csrf_token": token, **fields}, headers=headers)
