"""Asks for a budget's terms in a dialog, and checks them against the rule's limits."""

from datetime import timedelta

from pydantic import ValidationError
from slack_sdk.models.blocks import Block, InputBlock, NumberInputElement

from hitl.channels.cards.budget_scope import require_same_scope, scope_digest
from hitl.channels.slack import dialogs
from hitl.channels.slack.dialogs import Dialog
from hitl.channels.slack.interactions import Click, FormErrors, Interaction
from hitl.channels.slack.render import (
    GRANT_BUDGET,
    INPUT_ACTION_ID,
    REASON_BLOCK_ID,
    ellipsize,
    paragraphs,
    plain_text,
)
from hitl.engine import Engine
from hitl.errors import Conflict, InvalidInput
from hitl.policy.field_types import format_duration, read_duration, to_amount
from hitl.schemas.requests import BudgetTerms
from hitl.schemas.resources import BudgetOffer
from hitl.views import Card, Choice

# Each input's block id is the name of its term.
_NUMBERS = ("calls", "each", "total")
_DURATIONS = ("15m", "30m", "1h", "2h", "4h", "8h", "24h", "7d")
_USUAL_DURATION = timedelta(hours=1)
_NO_OFFER = "A budget can no longer be granted with this request. Look at its card again."


def route(engine: Engine, sent: Interaction) -> Click | Dialog:
    """Returns the budget dialog to open or, once it is submitted, the approving click to store."""
    card = dialogs.pressed_card(engine, sent)
    if click := dialogs.click_to_refuse(sent, card, Choice.APPROVE):
        return click
    if not (offer := card.budget_offer):
        raise Conflict(_NO_OFFER, code="invalid_budget")
    if not sent.is_submission:
        return _form(sent, card, offer)
    require_same_scope(offer, sent.origin.budget_scope)
    if card.needs_reason and not sent.reason:
        raise InvalidInput("This needs a written reason.")
    terms = _parse_terms(sent, offer)
    _check_limits(engine, sent, card, terms)
    return sent.to_click(Choice.APPROVE, budget=terms.model_dump(exclude_none=True))


def _form(sent: Interaction, card: Card, offer: BudgetOffer) -> Dialog:
    scope = f"with the same {offer.per}" if offer.per else "in this workflow"
    lines = [
        f"This approves the call. Further calls of {card.tool} by the same caller {scope} then "
        f"need no approval under the rule {offer.rule}, within these limits."
    ]
    if proposed := offer.proposed:
        lines.append(
            f"The last voter granted {proposed.description}. The smallest of each term stands."
        )
    calls = proposed.calls if proposed else None
    blocks = [
        *dialogs.describe_call(card),
        *paragraphs("\n".join(lines)),
        _number("calls", "More calls", f"At most {offer.calls:,}.", calls),
        *(_amounts(offer) if offer.total is not None else []),
        _duration(offer),
        dialogs.comment_input(card, sent),
    ]
    origin = sent.origin.model_copy(update={"budget_scope": scope_digest(offer)})
    return dialogs.modal(GRANT_BUDGET, "Approve with a budget", origin, blocks, "Approve")


def _amounts(offer: BudgetOffer) -> list[Block]:
    proposed, unit = offer.proposed, f"In {offer.unit}."
    this_call = "" if offer.amount is None else f" This call has {offer.amount:,}."
    each = proposed.each if proposed and proposed.each is not None else offer.amount
    total_hint = f"{unit} At most {offer.total:,}."
    return [
        _number("each", "Most for each call", unit + this_call, each),
        _number("total", "Most in all", total_hint, proposed.total if proposed else None),
    ]


def _number(term: str, title: str, hint: str, initial: float | None) -> Block:
    element = NumberInputElement(
        action_id=INPUT_ACTION_ID,
        is_decimal_allowed=term != "calls",
        initial_value=None if initial is None else f"{to_amount(initial):f}",
    )
    hint_text = plain_text(ellipsize(hint, 500))
    return InputBlock(block_id=term, label=plain_text(title), hint=hint_text, element=element)


def _duration(offer: BudgetOffer) -> Block:
    longest = read_duration(offer.within)
    chosen = min(
        read_duration(offer.proposed.within) if offer.proposed else _USUAL_DURATION, longest
    )
    lengths = sorted({*map(read_duration, _DURATIONS), longest, chosen})
    texts = [format_duration(length) for length in lengths if length <= longest]
    element = dialogs.select({text: text for text in texts}, format_duration(chosen))
    return InputBlock(block_id="within", label=plain_text("For the next"), element=element)


def _parse_terms(sent: Interaction, offer: BudgetOffer) -> BudgetTerms:
    numbers = {term: _read_number(text) for term in _NUMBERS if (text := sent.inputs.get(term))}
    terms = {"rule": offer.rule, "within": sent.inputs.get("within"), **numbers}
    try:
        return BudgetTerms.model_validate(terms)
    except ValidationError as invalid:
        problems = {str(each["loc"][0]): f"{each['msg']}." for each in invalid.errors()}
        raise _form_errors(sent, problems) from None


def _read_number(text: str) -> int | float | str:
    for read in (int, float):
        try:
            return read(text)
        except ValueError:
            continue
    return text  # `BudgetTerms` says what is wrong with it.


def _check_limits(engine: Engine, sent: Interaction, card: Card, terms: BudgetTerms) -> None:
    if not (rule := engine.policies.for_tenant(card.tenant).budget_rules.get(str(terms.rule))):
        raise Conflict(_NO_OFFER, code="invalid_budget")
    try:
        rule.allowance(terms, amount=None)  # The dialog requires `each`, so no amount is needed.
    except InvalidInput as refusal:
        path, _, problem = str(refusal).partition(": ")
        term = path.removeprefix("budget.")
        raise _form_errors(sent, {term: problem or str(refusal)}) from None


def _form_errors(sent: Interaction, problems: dict[str, str]) -> FormErrors:
    """Shows each error beside its input, or beside the reason field if that input is absent."""
    return FormErrors(
        {term if term in sent.inputs else REASON_BLOCK_ID: text for term, text in problems.items()}
    )
