"""What a mail says, ready to be set as text and as HTML.

JOINED: A card, as the sections of a mail.

JOINED: Writes a planned mail from what is true now. One that has lost its point is not written.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, timedelta
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime
from enum import StrEnum, auto
from functools import cache
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from hitl.channels import summaries
from hitl.channels.approval_routes import ApprovalRoutes
from hitl.channels.cards import Card, Choice, params, read_card
from hitl.channels.cards.params import clip
from hitl.channels.email import outbox
from hitl.channels.email.outbox import Purpose
from hitl.channels.email.plan_mail import ReviewRecipients
from hitl.channels.email.send_link import SIGN_IN_LINK_LIFETIME_TEXT
from hitl.channels.email.smtp import SmtpClient
from hitl.engine import Engine
from hitl.identity import review_links, sessions
from hitl.previews import DiffMark, FieldChange, MailPreview, StatementPreview
from hitl.schemas.enums import DEFAULT_TENANT, RiskTier
from hitl.settings import Settings
from hitl.store.tables import MailRow
from hitl.text import escape_invisible, shorten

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
class MailLine:
    text: str
    tone: Tone = Tone.PLAIN


@dataclass(frozen=True)
class MailSection:
    label: str
    """In our own words. Only the rows may quote anybody."""
    rows: tuple[MailLine, ...]
    is_cut: bool = False

    @classmethod
    def of(cls, label: str, rows: Iterable[MailLine], room: int = _ROOM) -> Self:
        """Made visible, and cut to fit. No one row takes all the room from those after it."""
        given = [MailLine(escape_invisible(row.text), row.tone) for row in rows if row.text]
        kept: list[MailLine] = []
        for row in given[:_MOST_ROWS]:
            if room <= 0:
                break
            is_last = len(kept) == len(given) - 1
            share = max(room if is_last else room // 2, 200)
            kept.append(MailLine(clip(row.text, share), row.tone))
            room -= len(kept[-1].text)
        is_cut = kept != given
        if left_out := len(given) - len(kept):
            kept.append(MailLine(f"[cut: {left_out:,} more lines]", Tone.QUIET))
        return cls(label, tuple(kept), is_cut)


@dataclass(frozen=True)
class MailButton:
    label: str
    url: str
    is_main: bool = False


@dataclass(frozen=True, kw_only=True)
class MailContent:
    subject: str
    """In our own words, since it is a header."""
    title: str
    lead: str
    badge: str = ""
    risk_tier: RiskTier | None = None
    """It colours the badge."""
    sections: tuple[MailSection, ...] = ()
    actions: tuple[MailButton, ...] = ()
    small_print: str = ""
    background: tuple[MailSection, ...] = ()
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


_PARAMS_ROOM = 4000
_SIBLING_ROOM = 300
_NOTICE_ROOM = 4000
_TONES = {
    DiffMark.SAME: Tone.CODE,
    DiffMark.REMOVED: Tone.REMOVED,
    DiffMark.ADDED: Tone.ADDED,
    DiffMark.GAP: Tone.QUIET,
}


def main_sections(card: Card) -> Iterator[MailSection]:
    """What is to be read before the buttons."""
    shown = card.depiction
    for notice in card.notices:
        texts = notice.shortened(_NOTICE_ROOM)
        rows = tuple(MailLine(text, Tone.WARNING) for text in texts)
        yield MailSection(notice.label, rows, texts != list(map(escape_invisible, notice.texts)))
    yield MailSection.of("Target", [MailLine(card.target or "", Tone.STRONG)])
    if earlier := card.earlier:
        yield MailSection.of(earlier.title, [MailLine(earlier.remark), *_changes(earlier.changes)])
    # Apart from their statements, so that no long statement can crowd them out.
    warnings = (*shown.warnings, card.warning or "")
    yield MailSection.of("Take care", (MailLine(each, Tone.WARNING) for each in warnings))
    if card.preview_error:
        failed = f"The preview failed, so go by the params. {card.preview_error}"
        yield MailSection.of("No preview", [MailLine(failed, Tone.WARNING)])
    changes = [MailLine(shown.summary, Tone.STRONG), *_changes(shown.changes)]
    yield MailSection.of("What was to change" if card.attempt else "What will change", changes)
    yield MailSection.of("The SQL", _statements(shown.statements))
    if shown.mail:
        yield MailSection.of("The message", _message(shown.mail))
    fitted = params.shorten_params(card.params, _PARAMS_ROOM)
    yield MailSection(
        "Params", (MailLine(fitted, Tone.CODE),), fitted != params.format_params(card.params)
    )
    yield _siblings(card)
    yield from (
        MailSection.of(fact.label, [MailLine(fact.text)]) for fact in card.facts[: _leading(card)]
    )
    yield MailSection.of("Where it stands", map(MailLine, card.status))


def background_sections(card: Card) -> Iterator[MailSection]:
    yield from (
        MailSection.of(fact.label, [MailLine(fact.text)]) for fact in card.facts[_leading(card) :]
    )
    yield MailSection.of("Requested by", [MailLine(card.requested_by or "")])
    yield MailSection.of("Workflow", [MailLine(card.workflow_id)])


def how_to_approve_section(demand: str, ways: ApprovalRoutes) -> MailSection:
    rows = MailLine(f"{demand} {ways.advice}".strip()), MailLine(ways.command or "", Tone.CODE)
    return MailSection.of("How to approve it", rows)


def _leading(card: Card) -> int:
    """How many of its facts an answer rests on. An outcome is looked up by its time and key."""
    return [fact.label for fact in card.facts].index("Idempotency key") + 1 if card.attempt else 1


def _changes(changes: Iterable[FieldChange]) -> Iterator[MailLine]:
    """What stays the same comes last, and is the first to be cut."""
    for change in sorted(changes, key=lambda change: change.is_same):
        name = change.field or "value"
        if change.is_same:
            yield MailLine(f"{name} stays {change.before}", Tone.QUIET)
            continue
        yield MailLine(name, Tone.QUIET)
        if change.lines:
            yield from (
                MailLine(f"{each.mark} {each.text}", _TONES[each.mark]) for each in change.lines
            )
            continue
        # In words, since "+ 80" would read as eighty more.
        sides = ("Before: ", change.before, Tone.REMOVED), ("After:  ", change.after, Tone.ADDED)
        for side, text, tone in sides:
            if text is not None:
                yield MailLine(side + text.replace("\n", "\n" + " " * len(side)), tone)


def _statements(statements: Iterable[StatementPreview]) -> Iterator[MailLine]:
    for statement in statements:
        yield MailLine(statement.summary, Tone.STRONG)
        yield MailLine(statement.text, Tone.CODE)


def _message(mail: MailPreview) -> Iterator[MailLine]:
    yield MailLine(f"It goes to {mail.audience}.")
    if mail.sender:
        yield MailLine(f"From: {mail.sender}", Tone.QUIET)
    for header, addresses in mail.recipients:
        yield MailLine(f"{header}: {', '.join(addresses)}", Tone.QUIET)
    yield MailLine(f"Subject: {mail.subject}", Tone.STRONG)
    yield MailLine(mail.body, Tone.QUOTED)


def _siblings(card: Card) -> MailSection:
    rows, shortened = [], False
    for each in card.siblings:
        call = params.format_call(each.tool, each.params, _SIBLING_ROOM)
        shortened |= call != params.format_call(each.tool, each.params)
        rows += [MailLine(each.status_label, Tone.QUIET), MailLine(call, Tone.CODE)]
    section = MailSection.of("Other calls that run with it", rows)
    return replace(section, is_cut=section.is_cut or shortened)


# An external agent's model may have chosen the name, and only one like this is safe in a header.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_POLICY = SMTP.clone(cte_type="7bit")
_LINK_LASTS = f"{review_links.LIFETIME // timedelta(minutes=1)} minutes"
_SMALL_PRINT = (
    "Nothing is decided until you confirm. The link is yours alone and works once, for "
    f"{_LINK_LASTS}; after that it offers a fresh one. Do not forward this mail."
)


@dataclass(frozen=True)
class MailRenderer:
    engine: Engine
    settings: Settings

    def write(self, mail: MailRow) -> MailContent | None:
        """Its link is recorded before it is sent, and stays good if it has to be sent again."""
        match mail.purpose:
            case Purpose.SIGN_IN:
                return self._sign_in(mail)
            case Purpose.ALERT:
                return _alert(mail)
            case Purpose.SUMMARY:
                return _summary(mail, summaries.report_url(self.settings, mail.tenant))
        return self._review(mail)

    def message(self, server: SmtpClient, mail: MailRow, letter: MailContent) -> EmailMessage:
        with self.engine.database.transaction() as tx:
            opener = outbox.first_in_thread(tx, mail)
        domain = server.sender.domain
        message = EmailMessage(_POLICY)
        message["From"], message["To"] = server.sender, mail.recipient
        # Gmail threads only what has the same subject.
        escalated = "Escalated: " * ((opener or mail).purpose == Purpose.ESCALATION)
        message["Subject"] = f"{'Re: ' * bool(opener)}{escalated}{letter.subject}"
        message["Date"] = format_datetime(tx.now.astimezone(UTC))
        message["Message-ID"] = f"<{mail.mail_id}@{domain}>"
        if opener:
            message["In-Reply-To"] = f"<{opener.mail_id}@{domain}>"
        if mail.thread:
            # Amazon SES replaces Message-ID, so the first mail too must name the thread's id.
            message["References"] = f"<{(opener or mail).mail_id}@{domain}>"
        # An out-of-office reply could quote the link.
        message["Auto-Submitted"], message["X-Auto-Response-Suppress"] = "auto-generated", "All"
        message.set_content(letter.text, cte="quoted-printable")
        message.add_alternative(letter.html, subtype="html", cte="quoted-printable")
        return message

    def _sign_in(self, mail: MailRow) -> MailContent | None:
        with self.engine.database.transaction() as tx:
            too_late = tx.now - mail.created_at > sessions.LINK_LIFETIME
            if too_late or not sessions.tenants_of(tx, self.engine.policies, mail.recipient):
                return None
            path = sessions.create_link(tx, mail.recipient, mail.details["destination"])
        return MailContent(
            subject=f"Sign in to hitl ({mail.created_at.astimezone(UTC):%H:%M} UTC)",
            title="Sign in to hitl",
            lead=f"This link signs you in as {mail.recipient}.",
            actions=(
                MailButton("Sign in", f"{self.settings.hitl_public_url}{path}", is_main=True),
            ),
            small_print=f"It works once, for {SIGN_IN_LINK_LIFETIME_TEXT}. Do not forward this mail.",
            footer="If you did not ask for it, there is nothing to do.",
        )

    def _review(self, mail: MailRow) -> MailContent | None:
        with self.engine.database.snapshot() as tx:
            card = read_card(tx, self.engine, str(mail.review_id))
            audience = ReviewRecipients.of(tx, self.engine, card)
            ways = ApprovalRoutes.of(tx, self.engine, self.settings, card)
        may_answer = mail.recipient in audience.may_answer
        if not (may_answer or mail.recipient in audience.escalated_to):
            return None
        page = str(self.settings.review_url(card.review_id))
        link = self._link(mail, card) if may_answer else None
        tool = f": {card.tool}" if _PLAIN_NAME.fullmatch(card.tool) else ""
        question = "Outcome unknown" if card.attempt else "Approval needed"
        shown = list(main_sections(card))
        if link and (demand := _demand(card)):
            shown.append(how_to_approve_section(demand, ways))
        look = MailButton("See it in the inbox", page, is_main=True)
        return MailContent(
            subject=f"{question}{tool} [{str(mail.thread)[-6:]}]",
            title=shorten(escape_invisible(" ".join(card.title.split())), 200),
            badge=f"{card.risk_tier.title()} risk",
            risk_tier=card.risk_tier,
            lead=_lead(mail, card, may_answer),
            sections=tuple(each for each in shown if each.rows),
            actions=_actions(card, ways, link, page) if link else (look,),
            small_print=_SMALL_PRINT if link else "",
            background=tuple(each for each in background_sections(card) if each.rows),
            whole_url=link or page,
            footer=f"Sent to {mail.recipient} by hitl. Replies are not read.",
        )

    def _link(self, mail: MailRow, card: Card) -> str:
        key = self.settings.hitl_secret_key
        with self.engine.database.transaction() as tx:
            token = review_links.issue(
                tx,
                key.get_secret_value() if key else "",
                mail.nonce,
                tenant=card.tenant,
                review_id=card.review_id,
                email=mail.recipient,
            )
        return f"{self.settings.hitl_public_url}/m/{token}"


def _lead(mail: MailRow, card: Card, may_answer: bool) -> str:
    asked = f"the {' and '.join(card.groups)} group{'s' * (len(card.groups) > 1)}"
    role = "You may decide too." if may_answer else "Only they can decide."
    opening = {
        Purpose.REQUEST: f"An agent is waiting for {asked}.",
        Purpose.REMINDER: "Reminder: this is still waiting for you.",
        Purpose.ESCALATION: f"Escalated to you: this is still waiting for {asked}. {role}",
        Purpose.FRESH_LINK: "Here is the fresh link that you asked for.",
    }[Purpose(mail.purpose)]
    if expiry := card.expires_at and card.expires_at.astimezone(UTC):
        return f"{opening} It expires on {expiry.day}\N{NBSP}{expiry:%b at %H:%M} UTC."
    return opening


def _demand(card: Card) -> str | None:
    """Why a link cannot approve it."""
    if card.risk_tier is RiskTier.CRITICAL and not (card.attempt or card.sign_in_demand):
        return "Mail alone cannot approve a critical call."
    return card.sign_in_demand


def _actions(card: Card, ways: ApprovalRoutes, link: str, page: str) -> tuple[MailButton, ...]:
    """Nothing is presumed about an unknown outcome, so none of its answers is the main one."""
    answers = {
        each: MailButton(each.label, f"{link}?choice={each}", is_main=each is Choice.APPROVE)
        for each in card.choices
    }
    if not _demand(card):
        return tuple(answers.values())
    inbox = [MailButton("Approve in the inbox", page, is_main=True)] if ways.inbox else []
    return *inbox, answers[Choice.REJECT]


def _alert(mail: MailRow) -> MailContent:
    title, detail, times = (mail.details[name] for name in ("title", "detail", "times"))
    latest = f"{times:,} times. The latest" if times > 1 else "What happened"
    return MailContent(
        subject=f"Alert from hitl [{str(mail.thread)[-6:]}]",
        title=shorten(escape_invisible(" ".join(title.split())), 200),
        badge="Alert",
        lead="Something needs an operator's attention.",
        sections=(MailSection.of(latest, [MailLine(detail)]),),
        footer=f"Sent to {mail.recipient}, who is or was in the policy's default group.",
    )


def _summary(mail: MailRow, page: str | None) -> MailContent:
    is_named = mail.tenant != DEFAULT_TENANT and _PLAIN_NAME.fullmatch(mail.tenant)
    tenant = f" for {mail.tenant}" if is_named else ""
    parts = mail.details["sections"].items()
    return MailContent(
        subject=f"{summaries.TITLE} from hitl{tenant}, to {mail.details['until']}",
        title=summaries.TITLE,
        lead=escape_invisible(mail.details["lead"]),
        sections=tuple(MailSection.of(label, map(MailLine, lines)) for label, lines in parts),
        actions=(MailButton("Charts, for admins", page),) if page else (),
        footer=f"Sent to {mail.recipient}, whose group gets the policy's weekly summary.",
    )
