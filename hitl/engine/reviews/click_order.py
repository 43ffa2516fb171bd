"""Makes reviews wait for earlier clicks: answers that were received but not yet applied."""

from datetime import datetime, timedelta

from hitl.engine.core import WorkflowTx
from hitl.engine.transitions import set_timer
from hitl.errors import Conflict
from hitl.records import clicks, reviews
from hitl.store.tables import ApprovalRow

CLICK_TIMEOUT = timedelta(minutes=5)
"""How long an unhandled click holds up whatever came after it."""


def wait_for_earlier_clicks(
    locked: WorkflowTx, approval: ApprovalRow, *, before: datetime, to_approve: bool = False
) -> bool:
    """Returns whether an approval must stay open because earlier clicks are unhandled.

    If so, it sets a timer for the end of the wait. The wait lasts `CLICK_TIMEOUT` from when it
    began, however old the clicks are. After that, only a click on Reject still blocks, and only if
    `to_approve` is true.
    """
    tx = locked.tx
    earlier = clicks.unhandled(tx, approval.review_id, before=before)
    if not earlier:
        return False
    since = approval.clicks_awaited_since or tx.now
    if tx.now >= since + CLICK_TIMEOUT:
        return to_approve and any(map(clicks.is_rejection, earlier))
    reviews.change_open(tx, approval, clicks_awaited_since=since)
    set_timer(locked, approval.review_id, since + CLICK_TIMEOUT)
    return True


def require_no_earlier_click(
    locked: WorkflowTx, review_id: str, *, before: datetime | None = None, is_edit: bool = False
) -> None:
    """Refuses an edit, or an answer to a resolution, while an earlier click is unhandled.

    A click stops blocking once it is older than `CLICK_TIMEOUT`. Two kinds of click block an edit
    however old they are: a click on Reject, and a click that no worker has tried to handle yet.
    """
    tx = locked.tx
    for click in clicks.unhandled(tx, review_id, before=before):
        must_wait = is_edit and (clicks.is_rejection(click) or not clicks.was_tried(tx, click))
        if must_wait or tx.now < click.received_at + CLICK_TIMEOUT:
            raise Conflict("An earlier click on this is being processed. Try again.", code="busy")
