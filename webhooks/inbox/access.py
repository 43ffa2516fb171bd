"""Who is at the inbox, and how to make them say."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec
from urllib.parse import urlsplit

from flask import Flask, g, redirect, request
from flask.typing import ResponseReturnValue

from hitl.channels import email
from hitl.identity import sessions
from hitl.identity.sessions import Visitor
from hitl.settings import Settings

from ..service import service
from . import oidc, protection, signin
from .signin import sign_in_url

P = ParamSpec("P")

__all__ = ["Visitor", "install", "sign_in_url", "signed_in", "visitor"]


def install(app: Flask) -> None:
    """Raises if mail or the provider is only half set up."""
    settings: Settings = app.extensions["hitl"].settings
    email.Server.of(settings)
    protection.install(app, settings)
    oidc.install(app, settings)
    app.register_blueprint(signin.blueprint)


def visitor() -> Visitor | None:
    if "visitor" not in g:
        g.visitor = None
        if secret := protection.session_secret():
            engine = service().engine
            with engine.database.transaction() as tx:
                g.visitor = sessions.find(tx, engine.policies, secret)
    found: Visitor | None = g.visitor
    return found


def signed_in(view: Callable[P, ResponseReturnValue]) -> Callable[P, ResponseReturnValue]:
    @wraps(view)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> ResponseReturnValue:
        if visitor():
            return view(*args, **kwargs)
        return redirect(sign_in_url(_page_asked_for()), 303)

    return guarded


def _page_asked_for() -> str:
    """A form cannot be sent again by a redirect, so it leads back to the page that it was on."""
    if request.method in ("GET", "HEAD"):
        return request.full_path.removesuffix("?")
    try:
        return urlsplit(request.referrer or "").path
    except ValueError:
        return sessions.HOME
