"""A param's field, as the Edit dialog shows it."""

from slack_sdk.models.blocks import (
    Block,
    InputBlock,
    InputInteractiveElement,
    NumberInputElement,
    PlainTextInputElement,
)

from hitl.channels.cards.fields import Field
from hitl.channels.slack.blocks import INPUT, TEXT_CHARS, pieces, plain, select, within


def block_id(field: Field) -> str:
    return f"param:{field.name}"


def fits(field: Field) -> bool:
    """Whether Slack can show all of it, and send it back unharmed."""
    return field.is_legible and len(list(pieces(field.initial))) <= 1


def is_changed(field: Field, text: str) -> bool:
    # Slack trims what is typed, so a field that nobody touched may come back shorter.
    return field.is_changed_by(text) and text != field.initial.strip()


def block(field: Field) -> Block:
    return InputBlock(
        block_id=block_id(field),
        label=plain(within(field.name, 200)),
        hint=plain(within(field.hint, 500)) if field.hint else None,
        optional=field.is_optional,
        element=_element(field),
    )


def _element(field: Field) -> InputInteractiveElement:
    initial = field.initial or None
    if field.kind == "choice":
        return select(field.choices, initial)
    if field.kind in ("integer", "number"):
        return NumberInputElement(
            action_id=INPUT, is_decimal_allowed=field.kind == "number", initial_value=initial
        )
    return PlainTextInputElement(
        action_id=INPUT, initial_value=initial, max_length=TEXT_CHARS, multiline=field.is_long
    )
