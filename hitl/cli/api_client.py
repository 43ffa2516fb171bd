"""The HTTP API, for the commands that start, read and decide. Who acts is the token's to say."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self, TypeVar

import click
from pydantic import BaseModel

from hitl import limits
from hitl.cli import output
from hitl.cli.environment import DevTokens, read_dev_file
from hitl.client import Client, errors
from hitl.client._target import plain_url
from hitl.client._wire import finish, iterate
from hitl.errors import ConfigError
from hitl.people import normalize_address
from hitl.schemas.resources import Page
from hitl.settings import Settings
from hitl.text import json_safe

Answer = TypeVar("Answer", bound=BaseModel)

Refused = errors.ApiError

_RESTARTING = "Is `hitl dev` running? After a file is saved, it takes a moment to restart."


@dataclass(frozen=True)
class ApiClient:
    """One token's view."""

    server: "ApiServer"
    client: Client
    email: str | None = None
    """Known only for one of `hitl dev`'s reviewers."""

    def for_reading(self) -> "ApiClient":
        """A reviewer sees only their own requests, so under `hitl dev` the admin reads."""
        dev = self.server.dev
        return self.server._as(dev.admin) if dev and self.email else self

    def get(self, shape: type[Answer], path: str, **query: Any) -> Answer:
        with self._advising():
            return finish(self.client._wire.get(shape, path, query))

    def post(self, shape: type[Answer], path: str, **body: Any) -> Answer:
        with self._advising():
            return finish(self.client._wire.post(shape, path, json_safe(body)))

    def post_once(self, shape: type[Answer], path: str, key: str | None, **body: Any) -> Answer:
        with self._advising():
            return finish(self.client._wire.post_once(shape, path, json_safe(body), key))

    def every(self, shape: type[Answer], path: str, **query: Any) -> Iterator[Answer]:
        with self._advising():
            yield from iterate(self.client._wire.every(Page[shape], path, **query))  # type: ignore[valid-type]

    def first(self, most: int, shape: type[Answer], path: str, **query: Any) -> list[Answer]:
        size = min(most + 1, limits.PAGE_ITEMS)
        found = list(islice(self.every(shape, path, limit=size, **query), most + 1))
        if len(found) > most:
            output.note(f"These are the newest {most:,}. Raise --limit for more.")
        return found[:most]

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except errors.Unreachable as error:
            remedy = _RESTARTING if self.server.dev else "Is `hitl web` running there?"
            raise errors.Unreachable(f"{error} {remedy}") from None


@dataclass(frozen=True)
class ApiServer:
    url: str
    token: str | None = field(repr=False)
    dev: DevTokens | None = field(repr=False)
    """Set only if this is the server of `hitl dev`: its tokens go to no other."""

    @classmethod
    def find(cls) -> Self:
        settings, dev = Settings.load(), read_dev_file()
        dev_url = dev.env.get("HITL_URL") if dev else None
        url = settings.hitl_url or dev_url
        token = settings.hitl_token and settings.hitl_token.get_secret_value()
        return cls(
            plain_url(url or ""), token or None, dev.tokens if dev and url == dev_url else None
        )

    def agent(self) -> ApiClient:
        return self._with("agent", self.dev.agent if self.dev else None)

    def admin(self) -> ApiClient:
        return self._with("admin", self.dev.admin if self.dev else None)

    def reader(self) -> ApiClient:
        """Every role may read what is its own."""
        return self._with("reviewer", self.dev.admin if self.dev else None)

    def reviewers(self, address: str | None) -> list[ApiClient]:
        """Those who might act: the one named, HITL_TOKEN's owner, or else all of `hitl dev`'s."""
        if address is None and (self.token or not self.dev):
            return [self._with("reviewer", None)]
        if self.dev is None:
            raise ConfigError("--as works only with `hitl dev`. Here, HITL_TOKEN says who you are.")
        known = self.dev.reviewers
        chosen = [
            email for email in known if address is None or email == normalize_address(address)
        ]
        if not chosen:
            raise ConfigError(
                f"`hitl dev` has no reviewer {address or 'at all'}. "
                f"Its policy names: {', '.join(known) or 'nobody'}."
            )
        return [self._as(known[email], email) for email in chosen]

    def _with(self, role: str, dev_token: str | None) -> ApiClient:
        if token := self.token or dev_token:
            return self._as(token)
        email = " --email ADDRESS" if role == "reviewer" else ""
        raise ConfigError(
            f"HITL_TOKEN is not set. `hitl token create --role {role}{email}` makes a token."
        )

    def _as(self, token: str, email: str | None = None) -> ApiClient:
        # No retries: a person would rather hear at once.
        client = Client(self.url, token, retries=0, timeout=limits.WAIT_SECONDS + 10)
        return ApiClient(self, click.get_current_context().with_resource(client), email)
