"""Decides which details of an event are kept for ever, and which a purge can erase."""

from typing import Any

from hitl.audit.events import Event
from hitl.masks import mask_sum

PURGED = "[purged]"

# Names, numbers and times. A workflow's other details may quote it, so they are erasable.
_PERMANENT = frozenset(
    {
        *("account", "sign_in", "requested_by", "approvers", "groups", "requirements", "warning"),
        *("agent", "external", "pin_digest", "status", "cause", "stop_reason", "tokens", "batch"),
        *("checkpoint_id", "parent_id", "fork_id", "changed", "calls", "kind", "job_id"),
        *("tool", "tool_use_id", "risk_tier", "verdict", "rules", "policy_digest", "name"),
        *("attempt", "idempotency_key", "reason_code", "happened", "outcome", "takes_effect_at"),
        *("decision", "code", "do_not_retry", "clicked_at", "expires_at", "follows"),
        *("caller", "voters", "unknown_tool"),
    }
)
# In an event about no workflow, such as a hold, the rest is an operator's own words.
_ERASABLE_WITHOUT_WORKFLOW = frozenset({"error", "params", "result"})


def erasable_keys(data: dict[str, Any], *, of_workflow: bool) -> list[str]:
    """The names of the details that must be stored apart from a new event."""
    names = data.keys() - _PERMANENT if of_workflow else data.keys() & _ERASABLE_WITHOUT_WORKFLOW
    # The name of a tool that does not exist is whatever the model wrote.
    made_up = data.keys() & {"tool"} if data.get("unknown_tool") else set()
    return sorted(names | made_up)


def redact_purged(event: str, data: dict[str, Any]) -> dict[str, Any]:
    """Hides what hitl 0.1 sealed into a workflow's event for good: reasons, and totals' sums."""
    return redact_sums(event, data | ({"reason": PURGED} if "reason" in data else {}))


def redact_sums(event: str, data: dict[str, Any]) -> dict[str, Any]:
    """In hitl 0.1 a total's reason gave its sum, even that of a sensitive param."""
    if event in (Event.APPROVAL_REQUESTED, Event.CALL_SHADOWED) and "rules" in data:
        return data | {"rules": [_without_sum(rule) for rule in data["rules"]]}
    return _without_sum(data) if event == Event.CALL_SKIPPED else data


def _without_sum(holder: dict[str, Any]) -> dict[str, Any]:
    """Takes a total's sum out of the `reason` of a rule or an event."""
    if "reason" not in holder:
        return holder
    return holder | {"reason": mask_sum(holder["reason"])}
