"""Why a call does not run now. `str()` of each is what the model is told."""

from dataclasses import dataclass

from hitl.client._wire import DOUBT
from hitl.errors import HitlError
from hitl.schemas.enums import CallStatus
from hitl.schemas.resources import Call
from hitl.text import edit_notice, to_json


class Stop(HitlError):
    """The gate did not let the tool run this time."""

    @property
    def message(self) -> str:
        raise NotImplementedError

    @property
    def is_error(self) -> bool:
        return True

    def __str__(self) -> str:
        return self.message


@dataclass(eq=False)
class Pending(Stop):
    """The call waits for reviewers, or for an operator to release a hold."""

    call_id: str
    approval_id: str | None
    approval_url: str | None
    hold: str | None = None
    """What the operator's hold says, if that is what the call waits for."""

    code = "pending"

    @property
    def message(self) -> str:
        why = self.hold or f"It waits for a person's approval: {self.approval_url}"
        return (
            f"This call has not run yet. {why}\n"
            "To go on, make the same call again later, with the same params. "
            "Do not try to do it another way."
        )


@dataclass(eq=False)
class Refused(Stop):
    """The call was rejected, denied or cancelled, or it expired. It will not run."""

    call: Call

    code = "refused"

    @property
    def message(self) -> str:
        if self.call.attempt:
            return _told(self.call, "An earlier attempt left no result, and it was not run again.")
        return _told(self.call, "This call was not run.")


@dataclass(eq=False)
class AlreadyRan(Stop):
    """The call was claimed before. `call` has its recorded status and result."""

    call: Call

    code = "already_ran"

    @property
    def is_error(self) -> bool:
        return self.call.status is not CallStatus.SUCCEEDED

    @property
    def message(self) -> str:
        match self.call.status:
            case CallStatus.SUCCEEDED:
                standing = "This call has already run, and was not run again."
            case CallStatus.FAILED:
                standing = "This call was already tried, and was not run again."
            case CallStatus.STARTED:
                standing = "This call has already started, and has no result yet. Do not repeat it."
            case _:
                standing = "It is not known whether this call happened. Do not repeat it."
        return _told(self.call, standing)


@dataclass(eq=False)
class Blocked(Stop):
    """The gate could not be asked, or would not take the request."""

    error: HitlError

    code = "blocked"

    @property
    def message(self) -> str:
        # A model would take that doubt to be about its tool.
        cause = str(self.error).removesuffix(DOUBT)
        return f"This call was not run, because the approval gate could not clear it. {cause}"


def _told(call: Call, standing: str) -> str:
    result = call.result if isinstance(call.result, str | None) else to_json(call.result)
    parts = [edit_notice(call.params) if call.edited else None, standing, call.reason, result]
    return "\n".join(filter(None, parts))
