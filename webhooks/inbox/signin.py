"""The pages that sign people in and out, and the `login_required` decorator."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec
from urllib.parse import urlsplit

from flask import Blueprint, Response, g, make_response, redirect, render_template, request, url_for
from flask import session as form_cookie
from flask.typing import ResponseReturnValue

from hitl.channels.email.send_link import SIGN_IN_LINK_LIFETIME_TEXT, send_sign_in_link
from hitl.errors import Conflict, Forbidden, InvalidInput, RateLimited
from hitl.identity import oidc_provider, sessions
from hitl.identity.review_links import LinkState
from hitl.identity.sessions import HOME_PATH, SignedInUser
from hitl.text import escape_invisible, shorten

from ..service import service
from . import oidc, security, unsent_answers

blueprint = Blueprint("signin", __name__)

P = ParamSpec("P")

# Browsers read `//host` and `/\host` as another site, and drop tabs and newlines first.
_OWN_PATH = re.compile(r"/(?![/\\])[^\\\x00-\x1f\x7f]{0,500}")


def current_user() -> SignedInUser | None:
    if "user" not in g:
        g.user = None
        if secret := security.session_secret():
            with service().engine.database.transaction() as tx:
                g.user = sessions.find(tx, service().engine.policies, secret)
    user: SignedInUser | None = g.user
    return user


def login_required(view: Callable[P, ResponseReturnValue]) -> Callable[P, ResponseReturnValue]:
    @wraps(view)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> ResponseReturnValue:
        if current_user():
            return view(*args, **kwargs)
        if request.method == "POST":
            return refuse_expired(_referring_path())
        return redirect(sign_in_url(request.full_path.removesuffix("?")), 303)

    return guarded


def refuse_expired(next: str, *, is_kept: bool = False) -> Response:
    """Returns the sign-in page for a form that was posted after the session expired.

    The page shows what the person typed, unless `is_kept` says that it was saved for after sign-in.
    """
    problem = "That did not count, because your sign-in had expired. Sign in, and " + (
        "your answer comes back as you typed it, ready to send." if is_kept else "send it again."
    )
    typed = {} if is_kept else request.form
    return _render(status=403, problem=problem, next=_safe_redirect_path(next), typed=typed)


def require_same_person(user: SignedInUser) -> None:
    """Raises if the posted form was shown to someone other than who is signed in now."""
    if request.form.get("person", user.email) != user.email:
        raise Conflict(
            f"That did not count, because {user.email} signed in after the page was opened."
        )


def sign_in_url(next: str, *, fresh: bool = False) -> str:
    """Returns the sign-in page's URL. With `fresh`, the provider must ask for credentials again."""
    return url_for("signin.choose", next=_safe_redirect_path(next), fresh=1 if fresh else None)


@blueprint.get("/sign-in")
def choose() -> ResponseReturnValue:
    return _render()


@blueprint.post("/sign-in")
def mail_link() -> ResponseReturnValue:
    if not service().settings.smtp_url:
        return _render(status=409)
    typed = request.form.get("email", "")
    try:
        send_sign_in_link(service().engine, typed, security.client_network(), _destination())
    except InvalidInput as error:
        return _render(status=422, address=typed, invalid=str(error))
    except RateLimited as error:
        response = _render(status=429, address=typed, problem=str(error))
        response.headers["Retry-After"] = error.retry_after
        return response
    return _render("sent", address=typed.strip())


@blueprint.get("/sign-in/link/<token>")
def show_link(token: str) -> ResponseReturnValue:
    """Shows a form without using up the link, because mail scanners open links too."""
    with service().engine.database.transaction() as tx:
        link = sessions.read_link(tx, token)
    if link is None:
        return _render(status=404, problem="That link is not one of ours, or was cut short.")
    if link.state is LinkState.LIVE:
        return _render("confirm", address=link.email)
    why = "has been used already" if link.state is LinkState.USED else "has expired"
    problem = f"That link {why}. Each works once, for {SIGN_IN_LINK_LIFETIME_TEXT}."
    return _render(status=410, problem=problem, address=link.email, next=link.destination)


@blueprint.post("/sign-in/link/<token>")
def use_link(token: str) -> ResponseReturnValue:
    with service().engine.database.transaction() as tx:
        link, user = sessions.read_link(tx, token), sessions.use_link(tx, token)
    return _start_session(user, link.destination) if link and user else show_link(token)


@blueprint.get("/sign-in/oidc")
def go_to_provider() -> ResponseReturnValue:
    try:
        return oidc.redirect_to_provider(oidc.SignInState(_destination(), _wants_fresh()))
    except oidc.OidcError as error:
        return _render(status=error.status, problem=str(error))


@blueprint.get(oidc_provider.CALLBACK_PATH)
def return_from_provider() -> ResponseReturnValue:
    state = oidc.read_sign_in_state()
    try:
        claims = oidc.fetch_claims()
        with service().engine.database.transaction() as tx:
            user = oidc_provider.user_from_claims(claims, tx.now)
        if state.fresh and user.sign_in.at == oidc_provider.UNKNOWN_TIME:
            raise Forbidden(
                "Your provider did not say when you signed in, so this cannot count as a recent "
                "sign-in. Ask whoever runs it to send the claim auth_time: an optional claim in "
                "Microsoft Entra ID, and “Session age claims” in Google Auth Platform."
            )
    except (oidc.OidcError, Forbidden) as error:
        status = error.status if isinstance(error, oidc.OidcError) else 403
        return _render(status=status, problem=str(error), next=state.next, fresh=state.fresh)
    return _start_session(user, state.next, reused=state.provider_reused(user.sign_in))


@blueprint.post("/sign-out")
def sign_out() -> ResponseReturnValue:
    if secret := security.session_secret():
        with service().engine.database.transaction() as tx:
            sessions.end(tx, service().engine.policies, secret)
    form_cookie.clear()
    response = make_response(redirect(url_for("signin.choose", signed_out=1), 303))
    security.set_session_secret(response, None)
    return response


def _start_session(user: SignedInUser, destination: str, *, reused: bool = False) -> Response:
    engine = service().engine
    try:
        with engine.database.transaction() as tx:
            if earlier := security.session_secret():
                sessions.end(tx, engine.policies, earlier)
            secret = sessions.start(tx, engine.policies, user)
    except Forbidden as error:
        problem = shorten(escape_invisible(str(error)), 500)
        return _render(status=403, problem=problem, next=destination)
    unsent_answers.discard_unless_by(user.email)
    # If the provider's reused sign-in is too old for a rule, the review's page says what to do.
    form_cookie["let_through"] = reused
    response = make_response(redirect(_safe_redirect_path(destination), 303))
    security.set_session_secret(response, secret)
    return response


def _render(name: str = "choose", *, status: int = 200, **context: Any) -> Response:
    defaults = {
        "next": _destination(),
        "fresh": _wants_fresh(),
        "provider": urlsplit(service().settings.hitl_oidc_issuer or "").hostname,
        "link_lasts": SIGN_IN_LINK_LIFETIME_TEXT,
    }
    return make_response(render_template(f"signin/{name}.html", **defaults | context), status)


def _destination() -> str:
    return _safe_redirect_path(request.values.get("next", ""))


def _wants_fresh() -> bool:
    return bool(request.values.get("fresh"))


def _safe_redirect_path(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else HOME_PATH


def _referring_path() -> str:
    """Returns the path and query of the page that held the posted form."""
    try:
        return urlsplit(request.referrer or "")._replace(scheme="", netloc="").geturl()
    except ValueError:
        return HOME_PATH
