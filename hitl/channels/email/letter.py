"""What a mail says, ready to be set as text and as HTML."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from hitl.channels.cards.params import clip
from hitl.schemas.enums import RiskTier
from hitl.text import visible

# Gmail hides all that follows a mail's first 100 KB, and would not say what is missing.
_ROOM = 2400
_MOST_ROWS = 40


class Tone(StrEnum):
    PLAIN = auto()
    STRONG = auto()
    QUIET = auto()
    QUOTED = auto()
    CODE = auto()
    REMOVED = auto()
    ADDED = auto()
    WARNING = auto()


@dataclass(frozen=True)
class Row:
    text: str
    tone: Tone = Tone.PLAIN


@dataclass(frozen=True)
class Section:
    label: str
    """In our own words. Only the rows may quote anybody."""
    rows: tuple[Row, ...]
    is_cut: bool = False

    @classmethod
    def of(cls, label: str, rows: Iterable[Row], room: int = _ROOM) -> Self:
        """Made visible, and cut to fit. No one row takes all the room from those after it."""
        given = [Row(visible(row.text), row.tone) for row in rows if row.text]
        kept: list[Row] = []
        for row in given[:_MOST_ROWS]:
            if room <= 0:
                break
            is_last = len(kept) == len(given) - 1
            share = max(room if is_last else room // 2, 200)
            kept.append(Row(clip(row.text, share), row.tone))
            room -= len(kept[-1].text)
        is_cut = kept != given
        if left_out := len(given) - len(kept):
            kept.append(Row(f"[cut: {left_out:,} more lines]", Tone.QUIET))
        return cls(label, tuple(kept), is_cut)


@dataclass(frozen=True)
class Action:
    label: str
    url: str
    is_main: bool = False


@dataclass(frozen=True, kw_only=True)
class Letter:
    subject: str
    """In our own words, since it is a header."""
    title: str
    lead: str
    badge: str = ""
    risk_tier: RiskTier | None = None
    """It colours the badge."""
    sections: tuple[Section, ...] = ()
    actions: tuple[Action, ...] = ()
    small_print: str = ""
    background: tuple[Section, ...] = ()
    whole_url: str = ""
    """Where what was cut can be read."""
    footer: str = ""

    @property
    def text(self) -> str:
        return _templates().get_template("letter.txt").render(letter=self)

    @property
    def html(self) -> str:
        return _templates().get_template("letter.html").render(letter=self)


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("hitl.channels.email"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
