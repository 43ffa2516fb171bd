"""What each error of the Messages API means for a workflow: wait, ask differently, or fail."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hitl.errors import HitlError
from hitl.jobs import RetryLater
from hitl.text import truncate

if TYPE_CHECKING:
    import anthropic

_PASSING_STATUSES = {408, 409, 429}
# An error in the middle of a stream has the status 200, so only its type tells.
_PASSING_TYPES = {"overloaded_error", "rate_limit_error", "api_error", "timeout_error"}
_LONGEST_RETRY_AFTER = 3600
# These two have no error code, so only their words tell.
_OUT_OF_MONEY = re.compile(
    r"You have reached your specified (\w+ )?API usage limits|Your credit balance is too low"
)
_BAD_THINKING = re.compile(r"thinking`? block|must contain non-whitespace text")
_FIELD = re.compile(r"\b(requests|messages|tools|system)\.\d|\b(model|max_tokens|thinking):")
_SPEND_LIMIT = "The Anthropic account has reached its spend limit"
_RAISE_IT = (
    "Raise the limit or add credit in Anthropic's console, then run "
    '`hitl workflows retry --cause "spend limit"`.'
)


class PermanentModelError(HitlError):
    """Asking again would not help. If it `is_about_thinking`, asking without thinking might."""

    def __init__(self, cause: str, detail: str, *, is_about_thinking: bool = False) -> None:
        super().__init__(f"{cause}. {detail}")
        self.cause, self.detail, self.is_about_thinking = cause, detail, is_about_thinking


class RequestRefused(PermanentModelError):
    """The API's own refusal."""

    def __init__(self, cause: str, detail: str, error: "ErrorBody") -> None:
        super().__init__(cause, detail, is_about_thinking=error.is_about_thinking)
        self.error = error


@dataclass(frozen=True)
class ErrorBody:
    """An error's body, from a response, a stream or a batch's results."""

    type: str | None
    message: str
    code: str | None = None
    status: int | None = None

    @property
    def is_spend_limit(self) -> bool:
        if self.code:
            return self.code.endswith("spend_limit_reached")
        return self.type == "invalid_request_error" and bool(_OUT_OF_MONEY.match(self.message))

    @property
    def is_about_thinking(self) -> bool:
        return self.type == "invalid_request_error" and bool(_BAD_THINKING.search(self.message))

    @property
    def is_passing(self) -> bool:
        return _is_passing(self.status) or self.type in _PASSING_TYPES

    @property
    def may_be_about_content(self) -> bool:
        """False if the API would refuse any other request alike."""
        # The API's codes for a fault in a request begin with "request_".
        has_account_code = self.code is not None and not self.code.startswith("request_")
        return self.status in (400, 413, 422) and not (self.is_spend_limit or has_account_code)

    @property
    def is_about_content(self) -> bool:
        """Whether it says that a request is too large, or names the field at fault."""
        return self.status == 413 or bool(_FIELD.search(self.message))


def parse_error_body(body: object, status: int | None = None, fallback: str = "") -> ErrorBody:
    error = body.get("error") if isinstance(body, dict) else None
    fields = error if isinstance(error, dict) else {}
    details = fields.get("details")
    code = details.get("error_code") if isinstance(details, dict) else None
    kind, message, code = (
        each if isinstance(each, str) else None
        for each in (fields.get("type"), fields.get("message"), code)
    )
    return ErrorBody(kind, truncate(message or fallback, 1000), code, status)


def classify_error(
    error: ErrorBody, source: str | None, should_retry: bool | None = None, retry_after: float = 0
) -> RetryLater | PermanentModelError:
    """`source` names the request or the batch, for Anthropic's support."""
    said = f"{error.message} ({source})" if source else error.message
    if error.is_spend_limit:
        return RequestRefused(_SPEND_LIMIT, f"{said} {_RAISE_IT}", error)
    kind = ", ".join(filter(None, [error.type or f"status {error.status}", error.code]))
    if error.is_passing if should_retry is None else should_retry:
        return RetryLater(f"The Messages API is busy ({kind}): {said}", at_least=retry_after)
    return RequestRefused(f"The Messages API refused the request ({kind})", said, error)


def classify_response(error: "anthropic.APIStatusError") -> RetryLater | PermanentModelError:
    status, headers = error.status_code, error.response.headers
    # The header is advice for the next few seconds. We can outwait a server's fault regardless.
    advice = headers.get("x-should-retry", "") if 400 <= status < 500 else ""
    return classify_error(
        parse_error_body(error.body, status, error.message),
        error.request_id and f"request {error.request_id}",
        should_retry={"true": True, "false": False}.get(advice),
        retry_after=_seconds(headers.get("retry-after", "0")),
    )


def classify_credentials_error(error: Exception) -> RetryLater | PermanentModelError:
    """For a profile or an identity token that cannot be read, or exchanged for an access token."""
    said = truncate(str(error), 1000)
    if _is_passing(getattr(error, "status_code", None)):
        return RetryLater(f"Anthropic's token service is busy: {said}")
    return PermanentModelError("The credentials for the Messages API cannot be used", said)


def _is_passing(status: int | None) -> bool:
    return status is not None and (status in _PASSING_STATUSES or status >= 500)


def _seconds(retry_after: str) -> float:
    try:
        seconds = float(retry_after)
    except ValueError:
        return 0
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0
