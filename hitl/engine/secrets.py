"""Finds a workflow's secrets, and masks them in what the engine records, raises and answers.

A secret is a value of a sensitive param or result. `WorkflowTx` applies these functions to every
audit event, alert and error, so a use case does not have to.
"""

from collections.abc import Collection
from typing import Any

from hitl import masks
from hitl.errors import HitlError, InvalidParams
from hitl.masks import ALL_TEXT, ResultKeys, mask_result, scrub, secrets_found_in, secrets_in_result
from hitl.previews.fallback import PREVIEW_FAILED, build_or_fall_back
from hitl.store.tables import ApprovalRow, WorkflowRow
from hitl.text import MASK, same_json, to_json

__all__ = [
    "ALL_TEXT",
    "ResultKeys",
    "mask_result",
    "scrub",
    "secrets_found_in",
    "secrets_in_result",
]


def secrets_in_params(sensitive: Collection[str], *params: Any) -> list[str]:
    found = [secret for each in params for secret in masks.secrets_in(each, sensitive)]
    return [*card_numbers_if(bool(sensitive)), *found]


def card_numbers_if(handles_secrets: bool) -> list[str]:
    """Returns `[CARD_NUMBERS]` if `handles_secrets` is true, and otherwise an empty list.

    Among a workflow's secrets, that special entry means "mask every payment card number".
    """
    return [masks.CARD_NUMBERS] if handles_secrets else []


def without_markers(secrets: Collection[str]) -> set[str]:
    return set(secrets) - masks.MARKERS


def within_limits(known: Collection[str], found: list[str]) -> list[str]:
    """Returns the `found` secrets to add to the `known` ones.

    If there would be too many, it returns `[ALL_TEXT]`, the marker that masks all text.
    """
    if ALL_TEXT in known or set(found) <= set(known):
        return []
    return [ALL_TEXT] if masks.exceeds_secret_limits([*known, *found]) else found


def mask_details(details: dict[str, Any], subject: Any, workflow: WorkflowRow) -> dict[str, Any]:
    """Masks the params, result and preview in an audit event's details.

    `subject` is the event's call or approval, which says what is sensitive. The other details are
    free text, which the audit trail masks itself.
    """

    def mask(name: str, value: Any) -> Any:
        match name:
            case "params" | "input" | "metadata":
                return masks.mask_params(value, subject.sensitive)
            case "result":
                return masks.mask_result(value, subject.sensitive_result)
            case "preview":
                return masked_preview(subject, workflow.secrets)
            case "changes":  # The use case passes the whole of the edited params.
                return param_changes(subject.params, value, subject.sensitive)
        return value

    return {name: mask(name, value) for name, value in details.items() if value is not None}


def masked_preview(approval: ApprovalRow, secrets: Collection[str]) -> dict[str, Any]:
    """Returns an approval's preview masked, or a notice if it cannot be read or masked."""

    def build() -> dict[str, Any]:
        stored = approval.preview or {}
        parts = {"before": None, "after": None, **stored, "summary": str(stored["summary"])}
        return {
            name: masks.scrub_preview(part, secrets, approval.params, approval.sensitive)
            for name, part in parts.items()
        }

    return build_or_fall_back(build, {"summary": PREVIEW_FAILED, "before": None, "after": None})


def param_changes(
    before: dict[str, Any], after: dict[str, Any], sensitive: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Returns the old and the new value of each param that differs, with sensitive ones masked."""
    old, new = masks.mask_params(before, sensitive), masks.mask_params(after, sensitive)
    return {
        name: {"from": old.get(name), "to": new.get(name)}
        for name in before | after
        if not same_json(before.get(name), after.get(name))
    }


def scrub_message(text: str, workflow: WorkflowRow) -> str:
    """Masks a workflow's secrets in the text of an error or an alert.

    The `ALL_TEXT` marker is ignored, since it would hide hitl's own message too. The workflow's id
    is never masked, because a purge finds alerts by it.
    """
    known = [secret for secret in workflow.secrets if secret != ALL_TEXT]
    return scrub(text, known, sparing=[workflow.workflow_id])


def scrub_error(error: HitlError, workflow: WorkflowRow) -> None:
    if isinstance(error, InvalidParams):
        # The sender chose the params' names, so masking one would confirm a guess at a secret.
        error.problems = {at: scrub_message(why, workflow) for at, why in error.problems.items()}
        error.args = InvalidParams(error.problems).args
    else:
        error.args = (scrub_message(str(error), workflow),)


def scrub_edit(text: str, edit: Any, approval: ApprovalRow, known: Collection[str] = ()) -> str:
    """Returns `text` with the `known` secrets and the sensitive values in `edit` masked."""
    return scrub(text, [*known, *masks.secrets_in(edit, approval.sensitive)])


def drop_masked_params(edit: dict[str, Any], sensitive: Collection[str]) -> dict[str, Any]:
    """Returns an edit without the params that still have the mask, which means "unchanged"."""
    kept = {name: new for name, new in edit.items() if not (name in sensitive and new == MASK)}
    if mixed := [name for name in sensitive if MASK[0] in to_json(kept.get(name))]:
        raise InvalidParams({mixed[0]: "Has part of the mask in it. Give the whole new value"})
    return kept
