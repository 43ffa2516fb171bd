"""What the model is told of each call."""

from typing import Any

from hitl.schemas.enums import CallStatus
from hitl.store.tables import CallRow
from hitl.text import edit_notice, sendable, to_json


def tool_result(call: CallRow) -> dict[str, Any]:
    parts = []
    if call.edits:
        parts.append(edit_notice(call.params))
    if call.status is CallStatus.SKIPPED and call.attempt:
        parts.append("An earlier attempt left no result, and the call was not run again.")
    elif call.status is CallStatus.SKIPPED:
        parts.append("This call was not run.")
    if call.reason:
        parts.append(call.reason)
    if call.result is not None:
        parts.append(call.result if isinstance(call.result, str) else to_json(call.result))
    text = sendable("\n".join(parts))
    return {
        "type": "tool_result",
        "tool_use_id": call.tool_use_id,
        "content": text if text.strip() else "Done. The tool returned nothing.",
        **({} if call.status is CallStatus.SUCCEEDED else {"is_error": True}),
    }
