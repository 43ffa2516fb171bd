"""The parts of a rendered preview. Their text is raw: each channel shortens and escapes it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from hitl.previews.fallback import PREVIEW_FAILED
from hitl.text import MASK

NOT_SUMMARISED = "Not summarised."


class DiffMark(StrEnum):
    SAME = " "
    REMOVED = "-"
    ADDED = "+"
    GAP = "…"
    """Marks a line that says how many unchanged lines or characters are left out."""


@dataclass(frozen=True)
class DiffLine:
    mark: DiffMark
    text: str


@dataclass(frozen=True)
class FieldChange:
    """One field's value before and after, as JSON text. A side is None if the field is absent."""

    field: str
    """A path like `payee.iban`, or "" when the values are compared whole."""
    before: str | None
    after: str | None
    lines: tuple[DiffLine, ...] = ()
    """The diff of a long value, which is shown in place of `before` and `after`."""

    @property
    def is_same(self) -> bool:
        return self.before == self.after


@dataclass(frozen=True)
class StatementPreview:
    """One SQL statement. Its `text` differs from the original only in white space."""

    text: str
    summary: str
    warnings: tuple[str, ...] = ()


class RecipientHeader(NamedTuple):
    name: str
    addresses: tuple[str, ...]


@dataclass(frozen=True)
class MailPreview:
    """An email message that was found in a call's params."""

    recipients: tuple[RecipientHeader, ...]
    subject: str
    body: str
    sender: str | None = None

    @property
    def count(self) -> int:
        return sum(len(addresses) for _, addresses in self.recipients)

    @property
    def audience(self) -> str:
        """A phrase like "2 recipients". A mask is not counted, as it may hide many addresses."""
        masked = sum(addresses.count(MASK) for _, addresses in self.recipients)
        known = f"{self.count - masked:,} recipient{'s' * (self.count - masked != 1)}"
        if masked == self.count:
            return "masked recipients"
        return f"{known}, and masked ones" if masked else known


@dataclass(frozen=True)
class RenderedPreview:
    """What a call will change. Channels show this beside the exact params, never in their place."""

    summary: str = ""
    changes: tuple[FieldChange, ...] = ()
    statements: tuple[StatementPreview, ...] = ()
    mail: MailPreview | None = None
    is_partial: bool = False
    """True if an error kept part of the preview from being built."""

    @property
    def warnings(self) -> tuple[str, ...]:
        found = dict.fromkeys(text for statement in self.statements for text in statement.warnings)
        return (*found, PREVIEW_FAILED) if self.is_partial else tuple(found)
