"""The pages that people use: the inbox, signing in to it, and what mailed links open.

JOINED: Puts the inbox into the application.
"""

from flask import Flask, request
from werkzeug.exceptions import BadRequest

from hitl import limits
from hitl.settings import Settings

from .. import error_handlers
from . import (
    assets,
    forks,
    lists,
    mail_links,
    reports,
    reviews,
    signin,
    template_filters,
    workflows,
)


def install(app: Flask, settings: Settings) -> None:
    app.config["MAX_FORM_MEMORY_SIZE"] = limits.REQUEST_BYTES
    app.before_request(_refuse_what_cannot_be_read)
    signin.install(app)
    app.extensions["csrf"].exempt(mail_links.blueprint)
    template_filters.install(app)
    app.jinja_env.globals.update(
        sign_in_url=signin.sign_in_url,
        has_provider=bool(settings.hitl_oidc_issuer),
        has_mail=bool(settings.smtp_url),
    )
    for each in (assets, lists, reports, reviews, workflows, forks, mail_links):
        app.register_blueprint(each.blueprint)


def _refuse_what_cannot_be_read() -> None:
    if not request.query_string.isascii() and error_handlers.wants_html():
        raise BadRequest("Its address has characters that are not percent-encoded.")
