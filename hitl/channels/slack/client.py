"""Slack's Web API, with each failure sorted by what can be done about it.

JOINED: Keeps all workers together to Slack's pace. A job waits for its turn as a row, not in a slot.

JOINED: Slack's users, matched to the policy's people by email address.

JOINED: What every piece of Slack work needs.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, Self

import sqlalchemy as sa
from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError
from sqlalchemy.dialects.postgresql import insert

from hitl.channels.cards import Card
from hitl.channels.slack import render
from hitl.channels.slack.interactions import Click, ClickOrigin
from hitl.channels.slack.render import escape_mrkdwn, paragraphs
from hitl.channels.slots import WaitForTurn
from hitl.engine import Engine
from hitl.errors import ConfigError, Forbidden, HitlError
from hitl.identity import roster
from hitl.jobs import RetryLater
from hitl.people import normalize_address
from hitl.settings import Settings
from hitl.store.database import Database
from hitl.store.tables import NOW, JobRow, SlackRateLimitRow
from hitl.store.transaction import Tx
from hitl.text import escape_invisible, shorten, truncate

SCOPES = ("chat:write", "users:read", "users:read.email")

MESSAGE_GONE_CODES = {"message_not_found", "channel_not_found", "is_archived", "edit_window_closed"}
"""Slack's answers when a message can no longer be updated."""

_TIMEOUT_SECONDS = 10
_PASSING = {"internal_error", "fatal_error", "service_unavailable", "request_timeout"}

_NEW_TOKEN = "Set SLACK_BOT_TOKEN to the Bot User OAuth Token on the app's Install App page."
_NEW_APP_TOKEN = (
    "Turn on the app's Socket Mode, and make an app-level token with the scope "
    "`connections:write` on its Basic Information page."
)
_INVITE = "Invite the app there, with `/invite @hitl`."
_REMEDIES = {
    "not_authed": _NEW_TOKEN,
    "invalid_auth": _NEW_TOKEN,
    "not_allowed_token_type": _NEW_TOKEN,
    "token_expired": _NEW_TOKEN,
    "token_revoked": f"Install the app again. {_NEW_TOKEN}",
    "account_inactive": f"Install the app again. {_NEW_TOKEN}",
    "missing_scope": f"Give the app the bot scopes {', '.join(SCOPES)}, and install it again.",
    "not_in_channel": _INVITE,
    "user_not_in_channel": _INVITE,
    "channel_not_found": "Set `slack_channel` in the policy to the channel's id. "
    "If the channel is private, invite the app there, with `/invite @hitl`.",
    "is_archived": "Unarchive the channel, or change `slack_channel` in the policy.",
}


class SlackRefused(HitlError):
    """Slack did nothing, and will say the same until someone mends the cause."""

    def __init__(self, code: str, cause: str = "") -> None:
        parts = f"Slack answered `{code}`.", cause, _REMEDIES.get(code)
        super().__init__(" ".join(filter(None, parts)), code=code)


class SlackRateLimited(RetryLater):
    """Slack did nothing, and has said when to come back."""


class SlackUnavailable(RetryLater):
    """Slack may or may not have done it."""


class SlackApi:
    """It never retries: the SDK would post twice when a reply is lost."""

    def __init__(self, settings: Settings) -> None:
        token = settings.slack_bot_token.get_secret_value() if settings.slack_bot_token else ""
        if not (token.isascii() and token.isprintable()):
            raise ConfigError(f"SLACK_BOT_TOKEN has a character that no token has. {_NEW_TOKEN}")
        self._client = WebClient(
            token, base_url=settings.slack_api_url, timeout=_TIMEOUT_SECONDS, retry_handlers=[]
        )

    def read(self, method: str, **params: Any) -> Any:
        """The reading methods take only forms."""
        with _translate_errors():
            return self._client.api_call(method, params=params)

    def write(self, method: str, **body: Any) -> Any:
        with _translate_errors():
            return self._client.api_call(method, json=body)

    def respond(self, response_url: str, **body: Any) -> None:
        """Answers a click. The URL needs no token, and lasts five uses or thirty minutes."""
        client = WebhookClient(response_url, timeout=_TIMEOUT_SECONDS, retry_handlers=[])
        with _translate_errors():
            answer = client.send_dict(body)
        if answer.status_code != HTTPStatus.OK:
            raise _failure(answer.status_code, "expired_url", answer.headers)


def socket_url(settings: Settings) -> str:
    """For one connection in Socket Mode. Asking for it opens none."""
    token = settings.slack_app_token.get_secret_value().strip() if settings.slack_app_token else ""
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"SLACK_APP_TOKEN has a character that no token has. {_NEW_APP_TOKEN}")
    client = WebClient(base_url=settings.slack_api_url, timeout=_TIMEOUT_SECONDS, retry_handlers=[])
    try:
        with _translate_errors():
            return str(client.apps_connections_open(app_token=token)["url"])
    except SlackRefused as error:
        cause = f"SLACK_APP_TOKEN does not work. Slack answered `{error.code}`."
        raise ConfigError(f"{cause} {_NEW_APP_TOKEN}") from error


def get_header(headers: Mapping[str, Any], name: str) -> str:
    return next((str(value) for key, value in headers.items() if key.lower() == name), "")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except SlackApiError as error:
        answer = error.response
        code, cause = str(answer.get("error")), _cause(answer.get("response_metadata"))
        raise _failure(answer.status_code, code, answer.headers, cause) from error
    except (OSError, HTTPException) as error:
        raise SlackUnavailable(f"Slack did not answer: {error}.") from error


def _cause(metadata: Any) -> str:
    """Only here does Slack say which block or argument is invalid, and why."""
    messages = metadata.get("messages") if isinstance(metadata, dict) else None
    errors = [str(each) for each in messages or () if not str(each).startswith("[WARN]")]
    return shorten(escape_invisible("; ".join(errors)), 400)


def _failure(status: int, code: str, headers: Mapping[str, Any], cause: str = "") -> HitlError:
    if status == HTTPStatus.TOO_MANY_REQUESTS or code == "ratelimited":
        asked = get_header(headers, "retry-after")
        seconds = int(asked) if asked.isdecimal() else 1
        return SlackRateLimited(f"Slack asked us to wait {seconds} s.", at_least=seconds)
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or code in _PASSING:
        return SlackUnavailable(f"Slack is in trouble: it answered HTTP {status}.")
    # What is no code is the SDK's quotation of some proxy's page.
    return SlackRefused(code if code.isidentifier() else f"HTTP {status}", cause)


POST_GAP = timedelta(seconds=1.05)
"""Slack takes about one post a second in each channel."""

# Turns are further apart than posts, so that one late job does not make all the others miss theirs.
_TURN = timedelta(seconds=1.15)
_WORTH_SLEEPING = timedelta(seconds=0.25)


@dataclass(frozen=True)
class SlackLane:
    name: str
    gap: timedelta

    @classmethod
    def of_posts(cls, address: str) -> "SlackLane":
        return cls(address, POST_GAP)

    @property
    def waiting(self) -> str:
        """The error of each job in its queue."""
        return f"Waiting for its turn in Slack: {self.name}."


UPDATE_LANE = SlackLane("chat.update", timedelta(0))


@contextmanager
def wait_for_turn(database: Database, lane: SlackLane, *, urgent: bool = True) -> Iterator[None]:
    """For one request. Raises `NotYet` if the lane is busy, or if Slack then says that it is.

    What is not urgent goes only when nothing urgent is waiting.
    """
    with database.transaction() as tx:
        free_at = _lock(tx, lane, tx.now)
        wait = max(free_at - tx.now, timedelta(0))
        if wait > _WORTH_SLEEPING or (not urgent and _queue_length(tx, lane)):
            raise _queued(tx, lane, wait, urgent)
        if lane.gap:
            _lock(tx, lane, tx.now + wait + lane.gap)
    time.sleep(wait.total_seconds())
    try:
        yield
    except SlackRateLimited as asked:
        with database.transaction() as tx:
            not_yet = _queued(tx, lane, _lock(tx, lane, tx.now + asked.at_least) - tx.now, urgent)
        raise not_yet from asked


def _lock(tx: Tx, lane: SlackLane, busy_until: datetime) -> datetime:
    """Returns when the lane is free, which is no sooner than `busy_until`."""
    later = sa.func.greatest(SlackRateLimitRow.free_at, busy_until)
    return tx.one(
        insert(SlackRateLimitRow)
        .values(lane=lane.name, free_at=busy_until)
        .on_conflict_do_update(index_elements=["lane"], set_={"free_at": later})
        .returning(SlackRateLimitRow)
    ).free_at


def _queued(tx: Tx, lane: SlackLane, wait: timedelta, urgent: bool) -> WaitForTurn:
    why = lane.waiting if urgent else f"Waiting for a lull in Slack: {lane.name}."
    return WaitForTurn(why, wait + _TURN * _queue_length(tx, lane))


def _queue_length(tx: Tx, lane: SlackLane) -> int:
    """Counted from the jobs themselves, so one that is withdrawn leaves no gap behind."""
    queue = sa.select(sa.func.count()).where(JobRow.error == lane.waiting, JobRow.due_at > NOW)
    return tx.value(queue) or 0


_REMEMBERED_SECONDS = 300
_MOST_MENTIONED = 20


class SlackUsers:
    def __init__(self, api: SlackApi) -> None:
        self._api = api
        self._remembered = lru_cache(maxsize=4096)(self._look_up)

    @property
    def workspace(self) -> Any:
        return self._ask("auth.test")

    def is_colleague(self, user_id: str) -> bool:
        """Whether they are of the app's workspace, or of its Enterprise Grid organisation."""
        user, ours = self._ask("users.info", user=user_id).get("user", {}), self.workspace
        in_grid = user.get("enterprise_user") or {}
        if ours["team_id"] in (user.get("team_id"), *in_grid.get("teams", [])):
            return True
        organisation = in_grid.get("enterprise_id") or user.get("enterprise_id")
        return bool(organisation) and organisation == ours.get("enterprise_id")

    def address_of(self, click: Click) -> str:
        """Raises `Forbidden` if Slack does not vouch for one."""
        outsider = Forbidden(
            "You are in another Slack workspace, so you cannot decide this.", code="other_workspace"
        )
        # Whoever runs another workspace can give its users any address.
        if click.is_outsider:
            raise outsider
        try:
            is_colleague = self.is_colleague(click.user_id)
            user = self._ask("users.info", user=click.user_id).get("user", {})
        except SlackRefused as error:
            raise Forbidden(
                f"hitl could not find out who you are. {error}", code="unidentified"
            ) from error
        if not is_colleague:
            raise outsider
        address = user.get("profile", {}).get("email")
        if not address or user.get("deleted") or user.get("is_bot"):
            raise Forbidden(
                "Reviewers are known by their email address, and Slack gave none for you. "
                "If your profile has one, the app lacks a scope: see `hitl doctor`.",
                code="unidentified",
            )
        return normalize_address(address)

    def mentions(self, addresses: Iterable[str]) -> str:
        """Markup. Whoever Slack cannot find just now is named by address."""
        everyone = sorted(set(addresses))
        named, found = everyone[:_MOST_MENTIONED], {}
        with suppress(SlackRefused, RetryLater):
            for address in named:
                if user := self._ask("users.lookupByEmail", email=address).get("user"):
                    found[address] = f"<@{user['id']}>"
        others = f" and {len(everyone) - len(named)} more" if len(everyone) > len(named) else ""
        return (
            " ".join(found.get(each) or escape_mrkdwn(render.truncate(each, 80)) for each in named)
            + others
        )

    def _ask(self, method: str, **params: str) -> Any:
        return self._remembered(time.monotonic() // _REMEMBERED_SECONDS, method, **params)

    def _look_up(self, period: float, method: str, **params: str) -> Any:
        try:
            return self._api.read(method, **params).data
        except SlackRefused as error:
            if error.code not in ("user_not_found", "users_not_found"):
                raise
            return {}


@dataclass(frozen=True)
class SlackClient:
    engine: Engine
    api: SlackApi
    people: SlackUsers
    settings: Settings

    @classmethod
    def open(cls, engine: Engine, settings: Settings) -> Self:
        api = SlackApi(settings)
        return cls(engine, api, SlackUsers(api), settings)

    def post(self, address: str, content: dict[str, Any], **options: Any) -> Any:
        # Unfurling would have Slack fetch whatever link the model wrote.
        return self.api.write(
            "chat.postMessage",
            channel=address,
            unfurl_links=False,
            unfurl_media=False,
            **content,
            **options,
        )

    def whisper(self, origin: ClickOrigin, user_id: str, words: str) -> None:
        """Only that user sees it. The response URL reaches outsiders too, but it expires."""
        words = truncate(words, 500)
        content = render.message_body(escape_mrkdwn(words), paragraphs(words))
        if origin.response_url:
            with suppress(SlackRefused):
                self.api.respond(
                    origin.response_url,
                    response_type="ephemeral",
                    replace_original=False,
                    **content,
                )
                return
        self.api.write("chat.postEphemeral", channel=origin.channel, user=user_id, **content)

    def addresses(self, tenant: str, groups: Iterable[str]) -> list[str]:
        """The channels of these groups, in that tenant's policy as it is today."""
        known = self.engine.policies.for_tenant(tenant).groups
        channels = (known[name].slack_channel for name in groups if name in known)
        return list(dict.fromkeys(filter(None, channels)))

    def draw(self, card: Card, address: str, *, repeated: bool = False) -> dict[str, Any]:
        """The card as one channel sees it."""
        url = self.settings.review_url(card.review_id)
        told = [
            name for name in card.escalated_to if self.addresses(card.tenant, [name]) == [address]
        ]
        if not (told and card.is_open) or address in self.addresses(card.tenant, card.groups):
            return render.card_message(card, url, repeated=repeated)
        return render.card_message(
            card,
            url,
            heading=self.escalation(card, told),
            buttons=not card.deciders.isdisjoint(told),
            repeated=repeated,
        )

    def escalation(self, card: Card, groups: list[str]) -> str:
        """Markup that calls on these groups."""
        with self.engine.database.transaction() as tx:
            members = roster.read(tx, self.engine.policies.for_tenant(card.tenant))
        mentions = self.people.mentions(each for name in groups for each in members.get(name, ()))
        asked = escape_mrkdwn(" and ".join(card.groups))
        role = (
            "Only they can decide." if card.deciders.isdisjoint(groups) else "You may decide too."
        )
        return f"*Escalated* to {mentions}: this is still waiting for {asked}. {role}"
