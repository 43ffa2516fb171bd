"""The HTTP API, for the commands that start, read and decide. Who acts is the token's to say."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypeVar

import click
import httpx2
from pydantic import BaseModel, ValidationError

from hitl import limits
from hitl.cli import output
from hitl.cli.environment import DevTokens, running_dev
from hitl.errors import ConfigError, HitlError
from hitl.schemas.resources import Page, Problem
from hitl.settings import Settings
from hitl.text import person, sendable_json

Answer = TypeVar("Answer", bound=BaseModel)

_TIMEOUT = httpx2.Timeout(limits.WAIT_SECONDS + 10, connect=5)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Refused(HitlError):
    """The API said no."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.detail, code=problem.code)
        self.status = problem.status


@dataclass(frozen=True)
class Api:
    """One token's view."""

    server: "Server"
    token: str
    email: str | None = None
    """Known only for one of `hitl dev`'s reviewers."""

    def get(self, shape: type[Answer], path: str, **query: Any) -> Answer:
        given = {name: value for name, value in query.items() if value is not None}
        return self._ask(shape, "GET", path, params=given)

    def post(self, shape: type[Answer], path: str, **body: Any) -> Answer:
        given = {name: value for name, value in body.items() if value is not None}
        return self._ask(shape, "POST", path, json=sendable_json(given) or None)

    def every(self, shape: type[Answer], path: str, **query: Any) -> Iterator[Answer]:
        cursor = None
        while True:
            page = self.get(Page[shape], path, cursor=cursor, **query)  # type: ignore[valid-type]
            yield from page.items
            if not (cursor := page.next):
                return

    def first(self, most: int, shape: type[Answer], path: str, **query: Any) -> list[Answer]:
        size = min(most + 1, limits.PAGE_ITEMS)
        found = list(islice(self.every(shape, path, limit=size, **query), most + 1))
        if len(found) > most:
            output.note(f"These are the newest {most:,}. Raise --limit for more.")
        return found[:most]

    def _ask(self, shape: type[Answer], method: str, path: str, **content: Any) -> Answer:
        http = self.server.http
        try:
            headers = {"Authorization": f"Bearer {self.token}"}
            answer = http.request(method, f"/v1/agent{path}", headers=headers, **content)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            remedy = "Is `hitl dev` running?" if self.server.dev else "Is `hitl web` running there?"
            raise HitlError(f"Cannot reach {self.server}: {error}. {remedy}") from None
        except httpx2.HTTPError as error:
            doubt = " It may have acted: look before you try again." if method == "POST" else ""
            raise HitlError(f"{self.server} did not answer: {error}.{doubt}") from None
        try:
            if answer.is_success:
                return shape.model_validate_json(answer.content)
            raise Refused(Problem.model_validate_json(answer.content))
        except ValidationError:
            raise HitlError(
                f"{self.server} answered {answer.status_code}, but not as this version of hitl "
                "does. Check HITL_URL."
            ) from None


@dataclass(frozen=True)
class Server:
    http: httpx2.Client
    token: str | None
    dev: DevTokens | None
    """Set only if this is the server of `hitl dev`: its tokens go to no other."""

    @classmethod
    def find(cls) -> Self:
        settings, dev = Settings.load(), running_dev()
        dev_url = dev.env.get("HITL_URL") if dev else None
        url = settings.hitl_url or dev_url
        if url is None:
            raise ConfigError(
                "HITL_URL is not set. Set it to where `hitl web` answers, like "
                "http://127.0.0.1:8000, or run `hitl dev` in this folder."
            )
        token = settings.hitl_token and settings.hitl_token.get_secret_value()
        if token and not re.fullmatch(r"[!-~]+", token):
            raise ConfigError("HITL_TOKEN is not a token. `hitl token create` prints one.")
        proxied = httpx2.URL(url).host not in _LOOPBACK
        http = httpx2.Client(base_url=url, timeout=_TIMEOUT, trust_env=proxied)
        click.get_current_context().with_resource(http)
        return cls(http, token or None, dev.tokens if dev and url == dev_url else None)

    def __str__(self) -> str:
        return str(self.http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def agent(self) -> Api:
        return self._with("agent", self.dev.agent if self.dev else None)

    def admin(self) -> Api:
        return self._with("admin", self.dev.admin if self.dev else None)

    def reader(self) -> Api:
        """Every role may read."""
        return self._with("reviewer", self.dev.admin if self.dev else None)

    def reviewers(self, address: str | None) -> list[Api]:
        """Those who might act: the one named, HITL_TOKEN's owner, or else all of `hitl dev`'s."""
        if address is None and (self.token or not self.dev):
            return [self._with("reviewer", None)]
        if self.dev is None:
            raise ConfigError("--as works only with `hitl dev`. Here, HITL_TOKEN says who you are.")
        known = self.dev.reviewers
        chosen = [email for email in known if address is None or email == person(address)]
        if not chosen:
            raise ConfigError(
                f"`hitl dev` has no reviewer {address or 'at all'}. "
                f"Its policy names: {', '.join(known) or 'nobody'}."
            )
        return [Api(self, known[email], email) for email in chosen]

    def _with(self, role: str, dev_token: str | None) -> Api:
        if token := self.token or dev_token:
            return Api(self, token)
        email = " --email ADDRESS" if role == "reviewer" else ""
        raise ConfigError(
            f"HITL_TOKEN is not set. `hitl token create --role {role}{email}` makes a token."
        )
