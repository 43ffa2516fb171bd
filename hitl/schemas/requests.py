"""What callers send."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError

from hitl import limits
from hitl.errors import InvalidInput
from hitl.schemas.enums import Finding, Vote
from hitl.text import person, sendable_json, to_json, too_deep

ID_PATTERN = rf"^[A-Za-z0-9][A-Za-z0-9_.:@-]{{0,{limits.ID_CHARS - 1}}}$"


def _refuse(message: str) -> PydanticCustomError:
    return PydanticCustomError("invalid", message)


def _an_id(text: str) -> str:
    if not re.fullmatch(ID_PATTERN, text):
        raise _refuse(
            f"Must be 1 to {limits.ID_CHARS} letters, digits or any of `_.:@-`, "
            "and start with a letter or digit"
        )
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise _refuse("Must not be blank")
    return text


def _small(metadata: dict[str, Any]) -> dict[str, Any]:
    if len(to_json(metadata).encode()) > limits.METADATA_BYTES:
        raise _refuse(f"Must be at most {limits.METADATA_BYTES:,} bytes of JSON")
    return metadata


Id = Annotated[str, Field(json_schema_extra={"pattern": ID_PATTERN}), AfterValidator(_an_id)]
Message = Annotated[str, Field(min_length=1), AfterValidator(_not_blank)]
Person = Annotated[str, Field(max_length=320), AfterValidator(person)]
Reason = Annotated[str, Field(max_length=limits.REASON_CHARS), AfterValidator(str.strip)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _made_sendable(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            raise _refuse("Must be a JSON object")
        if any(too_deep(value) for value in body.values()):
            raise _refuse(f"Must be nested at most {limits.JSON_DEPTH} levels deep")
        return sendable_json(body)

    @classmethod
    def parse(cls, body: Any) -> Self:
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            problems = problems_of(error, whole="body")
            raise InvalidInput(
                " ".join(f"{path}: {why}." for path, why in problems.items())
            ) from None


class StartRequest(Request):
    agent: Id
    input: Message
    workflow_id: Id | None = None
    requested_by: Person | None = None
    metadata: Annotated[dict[str, Any], AfterValidator(_small)] = Field(default_factory=dict)


class MessageRequest(Request):
    input: Message


class DecisionRequest(Request):
    decision: Vote
    reason: Reason | None = None
    params: dict[str, Any] | None = Field(None, description="For `EDITED`: the changed ones.")
    approver: Person | None = Field(None, description="If sent, the token's own address.")
    do_not_retry: bool = Field(
        False,
        strict=True,
        description="For `REJECTED`: refuse this tool until the next user message.",
    )

    @model_validator(mode="after")
    def _fits_the_decision(self) -> Self:
        if bool(self.params) != (self.decision is Vote.EDITED):
            raise _refuse("Send `params` with the decision EDITED, and with no other")
        if self.do_not_retry and self.decision is not Vote.REJECTED:
            raise _refuse("`do_not_retry` goes with the decision REJECTED only")
        return self


class ResolutionRequest(Request):
    attempt: int = Field(ge=0, le=1_000_000, strict=True)
    outcome: Finding
    reason: Annotated[Reason, AfterValidator(_not_blank)]
    result: Any = Field(None, description="For `SUCCEEDED`: what the model is told.")


def problems_of(error: ValidationError, *, whole: str) -> dict[str, str]:
    """What is wrong at each dotted path. The values stay out: they may be large or private."""
    return {
        ".".join(map(str, problem["loc"]))[:200] or whole: problem["msg"]
        for problem in error.errors(include_input=False, include_url=False)[:20]
    }
