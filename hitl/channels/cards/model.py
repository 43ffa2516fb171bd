from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from functools import cached_property
from typing import Any

from hitl.channels.cards.params import clip
from hitl.previews import RenderedPreview, render_preview
from hitl.records.reviews import ReviewKind
from hitl.schemas.enums import Finding, RiskTier, Vote
from hitl.schemas.resources import ForkStep, Sibling
from hitl.text import digest_of, escape_invisible
from hitl.views.approval_history import EarlierApproval


class Choice(StrEnum):
    """These names live on in the buttons of cards that were posted long ago."""

    APPROVE = auto()
    REJECT = auto()
    EDIT = auto()
    IT_HAPPENED = auto()
    IT_DID_NOT_HAPPEN = auto()
    RUN_AGAIN = auto()

    @property
    def label(self) -> str:
        return self.replace("_", " ").capitalize()

    @property
    def kind(self) -> ReviewKind:
        """The kind of review that this choice answers."""
        return ReviewKind.APPROVAL if self in _VOTES else ReviewKind.RESOLUTION

    @property
    def vote(self) -> Vote:
        """The vote that this choice casts. Only an approval's choices have one."""
        return _VOTES[self]

    @property
    def finding(self) -> Finding:
        """The finding that this choice reports. Only a resolution's choices have one."""
        return _FINDINGS[self]


_VOTES = {Choice.APPROVE: Vote.APPROVED, Choice.REJECT: Vote.REJECTED, Choice.EDIT: Vote.EDITED}
_FINDINGS = {
    Choice.IT_HAPPENED: Finding.SUCCEEDED,
    Choice.IT_DID_NOT_HAPPEN: Finding.FAILED,
    Choice.RUN_AGAIN: Finding.RETRY,
}


@dataclass(frozen=True)
class Fact:
    label: str
    """In our own words. Only `text` may quote anybody."""
    text: str


@dataclass(frozen=True)
class Notice:
    """Something that a reviewer must read before anything else."""

    label: str
    """In our own words. Only `texts` may quote anybody."""
    texts: tuple[str, ...]

    def shortened(self, room: int) -> list[str]:
        """Gives each text an equal share, so that a long one cannot crowd out a short one."""
        return [
            clip(escape_invisible(text), room // max(len(self.texts), 2)) for text in self.texts
        ]


@dataclass(frozen=True, kw_only=True)
class Card:
    """Nothing here is cut or escaped: each channel does that for itself."""

    kind: ReviewKind
    review_id: str
    call_id: str
    tenant: str
    workflow_id: str
    requested_by: str | None
    title: str
    tool: str
    params: dict[str, Any]
    target: str | None = None
    """What an external call acts on."""
    sensitive: frozenset[str]
    """The params whose values are masks. Every other text is masked too."""
    risk_tier: RiskTier
    facts: tuple[Fact, ...]
    status: tuple[str, ...]
    """Who has said what, and what came of it."""
    groups: tuple[str, ...]
    """Those who were asked."""
    escalated_to: tuple[str, ...]
    deciders: frozenset[str]
    """The groups that may answer now."""
    waiting_messages: tuple[str, ...] = ()
    """What the user has sent since the call was made. An answer says how many it has seen."""
    forks: tuple[ForkStep, ...] = ()
    preview: dict[str, Any] | None = None
    """As the tool's hook gave it. Channels show `depiction`."""
    preview_error: str | None = None
    """Why the hook gave none."""
    previewing: bool = False
    """The hook has yet to answer. Tell nobody until then: the card is shown again when it has."""
    earlier: EarlierApproval | None = None
    """What it follows, to be shown first: an edit, a rejection, or a `before` that has moved."""
    sign_in_demand: str | None = None
    """Set if it can be approved only in the inbox."""
    siblings: tuple[Sibling, ...] = ()
    """The other calls that run if this one does."""
    choices: tuple[Choice, ...] = ()
    schema: dict[str, Any] | None = None
    """Of the params, for an edit form."""
    needs_reason: bool = False
    awaited: tuple[str, ...] = ()
    """The people whose answer would help."""
    processing: bool = False
    """A click has been received and not yet judged."""
    warning: str | None = None
    expires_at: datetime | None = None
    attempt: int | None = None
    """The one whose outcome is asked about."""
    is_purged: bool = False
    is_sequel: bool = False
    """It goes on from an earlier card, so it is news even if nothing is left to decide."""

    @cached_property
    def depiction(self) -> RenderedPreview:
        return render_preview(self.params, self.preview)

    @property
    def notices(self) -> list[Notice]:
        notices = (
            Notice("The user has written since this call was made", self.waiting_messages),
            Notice("An admin forked this workflow", tuple(each.summary for each in self.forks)),
        )
        return [each for each in notices if each.texts]

    @property
    def edition(self) -> str:
        """Changes with all that can change while it is open, but for the waiting messages."""
        return digest_of([self.status, self.siblings, self.warning])[:12]

    @property
    def is_open(self) -> bool:
        return bool(self.choices)
