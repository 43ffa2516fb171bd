"""One exchange with the API: when it is repeated, and how it fails."""

import asyncio
import json
import random
import re
import time
import uuid
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

import httpx2
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from hitl import limits
from hitl.client import errors
from hitl.client._target import Target
from hitl.schemas.requests import RequestHeaders
from hitl.schemas.resources import Page, Problem
from hitl.text import replace_surrogates

T = TypeVar("T")

DOUBT = " It may have acted: look before you try again."

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
_PASSING = (502, 503, 504)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30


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

    async def every(self, shape: type[Page[T]], path: str, **query: Any) -> AsyncIterator[T]:
        """Few readers go far, so only the pages after the first are as long as they can be."""
        while True:
            page = await self.get(shape, path, query)
            for item in page.items:
                yield item
            if not page.next:
                return
            query |= {"cursor": page.next, "limit": limits.PAGE_ITEMS}

    async def post(
        self,
        shape: type[T],
        path: str,
        body: Mapping[str, Any],
        *,
        repeatable: bool = False,
        headers: Mapping[str, str] | None = None,
        retries: int | None = None,
    ) -> T:
        request = self.http.build_request(
            "POST",
            path,
            content=encode(_given(body)),
            headers={"Content-Type": "application/json", **(headers or {})},
            timeout=self._timeout(),
        )
        if len(request.content) > limits.REQUEST_BYTES:
            raise errors.TooLarge(f"A request may be at most {limits.REQUEST_BYTES:,} bytes.")
        return await self._exchange(shape, request, repeatable=repeatable, retries=retries)

    async def post_once(
        self, shape: type[T], path: str, body: Mapping[str, Any], idempotency_key: str | None
    ) -> T:
        """Posts under an `Idempotency-Key`, a random one if none is given, so it can be retried."""
        key = str(uuid.uuid4()) if idempotency_key is None else idempotency_key
        try:
            headers = RequestHeaders(idempotency_key=key).model_dump(by_alias=True)
        except ValidationError as error:
            raise errors.Invalid(f"idempotency_key: {error.errors()[0]['msg']}.") from None
        return await self.post(shape, path, body, repeatable=True, headers=headers)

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

    async def _exchange(
        self,
        shape: type[T],
        request: httpx2.Request,
        *,
        repeatable: bool,
        retries: int | None = None,
    ) -> T:
        retries = self.target.retries if retries is None else retries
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
                if tries >= retries or pause > _LONGEST_PAUSE:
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
        doubt = DOUBT if request.method == "POST" else ""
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


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    """`finish`, for a list."""

    async def following() -> T | None:
        return await anext(items, None)

    return iter(lambda: finish(following()), None)


def encode(value: Any) -> bytes:
    try:
        text = json.dumps(
            value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.Invalid(f"The request cannot be written as JSON: {error}.") from None
    return replace_surrogates(text).encode()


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
