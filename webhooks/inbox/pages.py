"""Puts the inbox into the application."""

from flask import Flask, request
from werkzeug.exceptions import BadRequest

from hitl import limits
from hitl.settings import Settings

from . import access, assets, errors, forks, formats, lists, mailed, reports, reviews, workflows


def install(app: Flask, settings: Settings) -> None:
    app.config["MAX_FORM_MEMORY_SIZE"] = limits.REQUEST_BYTES
    app.before_request(_refuse_what_cannot_be_read)
    access.install(app)
    app.extensions["csrf"].exempt(mailed.blueprint)
    formats.install(app)
    app.jinja_env.globals.update(
        sign_in_url=access.sign_in_url,
        has_provider=bool(settings.hitl_oidc_issuer),
        has_mail=bool(settings.smtp_url),
    )
    for each in (assets, lists, reports, reviews, workflows, forks, mailed):
        app.register_blueprint(each.blueprint)


def _refuse_what_cannot_be_read() -> None:
    if not request.query_string.isascii() and errors.is_for_a_person():
        raise BadRequest("Its address has characters that are not percent-encoded.")
