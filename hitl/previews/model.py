"""All of it is plain text, neither cut nor escaped: each channel does that for itself."""

from dataclasses import dataclass
from enum import StrEnum

from hitl.masks import MASK
from hitl.previews.fallback import PREVIEW_FAILED


class DiffMark(StrEnum):
    SAME = " "
    REMOVED = "-"
    ADDED = "+"
    GAP = "…"
    """Its line says how many unchanged ones are left out."""


@dataclass(frozen=True)
class DiffLine:
    mark: DiffMark
    text: str


@dataclass(frozen=True)
class FieldChange:
    """One field, before and after. None means that it is absent on that side."""

    field: str
    """A path like `payee.iban`. Empty if the whole value is not an object."""
    before: str | None
    after: str | None
    lines: tuple[DiffLine, ...] = ()
    """For long text: a diff, to be shown instead of the two."""

    @property
    def is_same(self) -> bool:
        return self.before == self.after


@dataclass(frozen=True)
class StatementPreview:
    text: str
    """As written, but for the white space between its tokens."""
    summary: str
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class MailPreview:
    recipients: tuple[tuple[str, tuple[str, ...]], ...]
    """Each header, like `Cc`, with its addresses."""
    subject: str
    body: str
    sender: str | None = None

    @property
    def count(self) -> int:
        return sum(len(addresses) for _, addresses in self.recipients)

    @property
    def audience(self) -> str:
        """The count in words. A mask may stand for any number."""
        masked = sum(addresses.count(MASK) for _, addresses in self.recipients)
        known = f"{self.count - masked:,} recipient{'s' * (self.count - masked != 1)}"
        if masked == self.count:
            return "masked recipients"
        return f"{known}, and masked ones" if masked else known


@dataclass(frozen=True)
class RenderedPreview:
    """What a call will change. It is shown beside the exact params, never instead of them."""

    summary: str = ""
    changes: tuple[FieldChange, ...] = ()
    statements: tuple[StatementPreview, ...] = ()
    mail: MailPreview | None = None
    is_partial: bool = False
    """Some of it could not be made."""

    @property
    def warnings(self) -> tuple[str, ...]:
        found = dict.fromkeys(each for said in self.statements for each in said.warnings)
        return (*found, PREVIEW_FAILED) if self.is_partial else tuple(found)
