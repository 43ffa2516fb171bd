"""One exchange with the API: where it goes, when it is repeated, and how it fails."""

import asyncio
import json
import os
import random
import re
import time
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, TypeVar

import httpx2
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from hitl import limits
from hitl.client import errors
from hitl.schemas.resources import Problem
from hitl.text import sendable

T = TypeVar("T")

RETRIES, TIMEOUT = 2, 10

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
_PASSING = (502, 503, 504)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30


@dataclass(frozen=True)
class Target:
    url: str
    token: str = field(repr=False)
    retries: int
    timeout: float

    @classmethod
    def find(
        cls,
        url: str | None = None,
        token: str | None = None,
        retries: int = RETRIES,
        timeout: float = TIMEOUT,
    ) -> Self:
        url = plain_url(url or os.environ.get("HITL_URL", ""))
        token = (token or os.environ.get("HITL_TOKEN", "")).strip()
        if not token:
            raise errors.ConfigError(
                "HITL_TOKEN is not set. `hitl token create --role agent` makes a token."
            )
        if not re.fullmatch(r"[!-~]+", token):
            raise errors.ConfigError("HITL_TOKEN is not a token. `hitl token create` prints one.")
        return cls(url, token, retries, timeout)

    def http_options(self) -> dict[str, Any]:
        return {
            "base_url": f"{self.url}/v1/agent",
            "headers": {"Authorization": f"Bearer {self.token}"},
            "trust_env": httpx2.URL(self.url).host not in _LOOPBACK,
            # Less than gunicorn keeps one, or a claim could be lost on a closing connection.
            "limits": httpx2.Limits(keepalive_expiry=1),
        }


def plain_url(url: str) -> str:
    """Without a password, which would be shown in errors, and sent in place of the token."""
    advice = "Set it to where `hitl web` answers, like http://127.0.0.1:8000."
    if not url.strip():
        raise errors.ConfigError(f"HITL_URL is not set. {advice}")
    try:
        parts = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        parts = httpx2.URL()
    if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.fragment:
        raise errors.ConfigError(f"HITL_URL is not a web address. {advice}")
    return str(parts.copy_with(userinfo=b"")).rstrip("/")


class Wire:
    """Over a blocking `http`, its coroutines never suspend, so `finish` can run them."""

    def __init__(self, target: Target, http: httpx2.Client | httpx2.AsyncClient) -> None:
        self.target = target
        self.http = http

    async def get(self, shape: type[T], path: str, query: Mapping[str, Any] | None = None) -> T:
        query = _given(query or {})
        timeout = self._timeout(min(query.get("wait", 0), limits.WAIT_SECONDS))
        request = self.http.build_request("GET", path, params=query, timeout=timeout)
        return await self._exchange(shape, request, repeatable=True)

    async def post(
        self, shape: type[T], path: str, body: Mapping[str, Any], *, repeatable: bool = False
    ) -> T:
        request = self.http.build_request(
            "POST",
            path,
            content=encode(_given(body)),
            headers={"Content-Type": "application/json"},
            timeout=self._timeout(),
        )
        if len(request.content) > limits.REQUEST_BYTES:
            raise errors.TooLarge(f"A request may be at most {limits.REQUEST_BYTES:,} bytes.")
        return await self._exchange(shape, request, repeatable=repeatable)

    async def pause(self, seconds: float) -> None:
        if isinstance(self.http, httpx2.Client):
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)

    async def close(self) -> None:
        if isinstance(self.http, httpx2.Client):
            self.http.close()
        else:
            await self.http.aclose()

    async def _exchange(self, shape: type[T], request: httpx2.Request, *, repeatable: bool) -> T:
        doubt: errors.HitlError | None = None
        tries = 0
        while True:
            try:
                return self._read(shape, await self._send(request))
            except (errors.Unreachable, errors.NoAnswer, errors.ApiError) as error:
                untouched = isinstance(error, errors.Unreachable | errors.RateLimited)
                if not (untouched or (repeatable and may_pass(error))):
                    raise
                doubt = doubt if untouched else error
                backoff = min(_FIRST_PAUSE * 2**tries, _LONGEST_PAUSE) * random.uniform(0.5, 1)
                pause = getattr(error, "retry_after", None) or backoff
                if tries >= self.target.retries or pause > _LONGEST_PAUSE:
                    # "Nothing changed" would be untrue after a try that may have landed.
                    raise doubt or error from None
            tries += 1
            await self.pause(pause)

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        try:
            if isinstance(self.http, httpx2.Client):
                return self.http.send(request)
            return await self.http.send(request)
        except httpx2.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            sent = not isinstance(error, _NEVER_SENT)
        # Raised out here, so that it does not keep httpx2's error, whose request has the token.
        if sent:
            raise self._no_answer(request, cause)
        raise errors.Unreachable(f"Cannot reach {self.target.url}: {cause}.")

    def _read(self, shape: type[T], answer: httpx2.Response) -> T:
        try:
            if answer.is_success:
                found: T = _adapter(shape).validate_json(answer.content)  # type: ignore[arg-type]
                return found
            problem = Problem.model_validate_json(answer.content)
        except ValidationError:
            if answer.status_code in _PASSING:
                cause = f"a proxy said {answer.status_code}"
                raise self._no_answer(answer.request, cause, _retry_after(answer)) from None
            raise errors.UnexpectedAnswer(
                f"{self.target.url} answered {answer.status_code}, but not as this version of "
                "hitl does. Check HITL_URL."
            ) from None
        kind = errors.ApiError._by_code.get(problem.code, errors.ApiError)
        error = kind(problem.detail, code=problem.code)
        error.status, error.retry_after = answer.status_code, _retry_after(answer)
        raise error

    def _no_answer(
        self, request: httpx2.Request, cause: str, retry_after: float | None = None
    ) -> errors.NoAnswer:
        doubt = " It may have acted: look before you try again." if request.method == "POST" else ""
        error = errors.NoAnswer(f"{self.target.url} did not answer: {cause}.{doubt}")
        error.retry_after = retry_after
        return error

    def _timeout(self, wait: float = 0) -> httpx2.Timeout:
        return httpx2.Timeout(self.target.timeout + wait, connect=min(self.target.timeout, 5))


def may_pass(error: BaseException) -> bool:
    """Whether the same request might work a moment later."""
    passing = errors.Unreachable | errors.NoAnswer | errors.RateLimited | errors.DatabaseUnavailable
    return isinstance(error, passing)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs what was written for a blocking `Wire`. It needs no event loop, and minds none."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("A blocking client was suspended.")


def encode(value: Any) -> bytes:
    try:
        text = json.dumps(
            value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.Invalid(f"The request cannot be written as JSON: {error}.") from None
    return sendable(text).encode()


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else to_jsonable_python(value)


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _retry_after(answer: httpx2.Response) -> float | None:
    seconds = answer.headers.get("Retry-After", "")
    return float(seconds) if re.fullmatch(r"[0-9]{1,9}", seconds) else None


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
