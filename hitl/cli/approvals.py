"""`hitl approvals`."""

import re
from typing import Any

import click

from hitl import limits
from hitl.cli import display, output
from hitl.cli.api_client import ApiClient, ApiServer, Refused
from hitl.cli.options import (
    Id,
    as_option,
    assignments,
    json_or_text,
    limit_option,
    messages_seen_option,
    one_of,
    wait_option,
)
from hitl.errors import Conflict, Forbidden, InvalidInput, InvalidParams
from hitl.schemas.enums import ApprovalStatus, Vote
from hitl.schemas.resources import Approval, Decision, Receipt

_approval_argument = click.argument("approval_id", metavar="APPROVAL", type=Id())


@click.group()
def approvals() -> None:
    """Read, approve, reject and edit calls that await approval."""


@approvals.command("list")
@click.option(
    "--status", type=one_of(ApprovalStatus), help="List the approvals with this status instead."
)
@click.option("--all", "everything", is_flag=True, help="List approvals of every status.")
@click.option("--mine", is_flag=True, help="List only the approvals that you may vote on.")
@click.option(
    "--as",
    "address",
    metavar="ADDRESS",
    help="List what this reviewer may vote on, under `hitl dev` only.",
)
@limit_option
@output.json_option
def list_approvals(
    status: ApprovalStatus | None,
    everything: bool,
    mine: bool,
    address: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List the pending approvals.

    Any messages that a user has sent during a review are printed first.
    """
    mine = mine or address is not None
    if everything and (status or mine):
        raise click.UsageError("--all goes with neither --status nor --mine.")
    status = None if everything else status or ApprovalStatus.PENDING
    server = ApiServer.find()
    api, *others = server.reviewers(address) if mine else [server.reader()]
    if others:
        raise click.UsageError("`hitl dev` has several reviewers. Say which with --as ADDRESS.")
    found = api.first(limit, Approval, "/approvals", status=status, mine=mine or None)
    if as_json:
        output.print_json(found)
    elif found:
        for each in found:
            for text in each.waiting_messages:
                said = output.brief(output.one_line(text))
                output.note(f"{each.approval_id}: the user has since written: {said}")
        output.table(("approval", "status", "tier", "needs", "expires", "call"), map(_row, found))
        output.suggest(f"hitl approvals show {found[0].approval_id}")
    else:
        output.say(f"No approval is {status.lower()}." if status else "There are no approvals.")


@approvals.command()
@_approval_argument
@output.json_option
def show(approval_id: str, as_json: bool) -> None:
    """Show the call that would run, and why it needs approval.

    The output has everything that a reviewer's card shows, with the params in full.
    """
    api = ApiServer.find().reader()
    approval = _read(api, approval_id)
    if as_json:
        output.print_json(approval)
        return
    pending = approval.status is ApprovalStatus.PENDING
    _show_messages(approval)
    output.fields(
        {
            "Approval": approval.approval_id,
            "Status": approval.status,
            "Tool": f"{approval.tool} ({approval.risk_tier.lower()} risk)",
            "Target": approval.target,
            "History": approval.history and f"{approval.history.title}:\n{approval.history.text}",
            "Stopped by": "\n".join(f"{rule.name}: {rule.reason}" for rule in approval.rules),
            "Agent": approval.agent,
            "Metadata": bool(approval.metadata) and output.as_text(approval.metadata),
            "Request": approval.request,
            "Latest message": approval.latest_message,
            "Reasoning": approval.reasoning,
            "Asked by": approval.requested_by,
            "Fork": "\n".join(each.summary for each in approval.forks),
            "Workflow": approval.workflow_id,
            "Votes": "\n".join(map(_vote, approval.decisions)),
            "Needs": pending and _needs(approval),
            "Expires": pending and output.when(approval.expires_at),
            "Warning": approval.warning,
            "No card": approval.delivery_error,
        }
    )
    display.show_preview(approval)
    display.show_params_unless_purged(approval.params, api, approval.workflow_id)
    if approval.siblings:
        output.say()
        output.heading("Other calls that run with it")
    for each in approval.siblings:
        own = f" ({each.approval_id})" if each.approval_id else ""
        output.say(f"  {each.standing}{own}: {output.invocation(each.tool, each.params)}")
    if pending:
        reason = ' --reason "..."' if approval.reason_required else ""
        seen = f" --messages-seen {count}" if (count := len(approval.waiting_messages)) else ""
        output.suggest(
            f"hitl approvals approve {approval_id}{reason}{seen}",
            f'hitl approvals reject {approval_id} --reason "..."',
            f"hitl approvals edit {approval_id} NAME=VALUE{reason}{seen}",
        )
    else:
        output.suggest(f"hitl workflows show {approval.workflow_id}")


@approvals.command()
@_approval_argument
@click.option(
    "--reason", help="Your reason, which the audit trail keeps. Some rules require a reason."
)
@messages_seen_option
@as_option
@wait_option(10)
@output.json_option
def approve(approval_id: str, **options: Any) -> None:
    """Vote to approve a call.

    The call runs once it has enough votes. The command needs a reviewer token.
    """
    _decide(approval_id, Vote.APPROVED, **options)


@approvals.command()
@_approval_argument
@click.option("--reason", help="Your reason, which the model is told and the audit trail keeps.")
@click.option(
    "--do-not-retry",
    is_flag=True,
    help="Refuse further calls of this tool until the next user message.",
)
@as_option
@wait_option(10)
@output.json_option
def reject(approval_id: str, **options: Any) -> None:
    """Reject a call.

    One rejection is enough to stop the call. The command needs a reviewer token.
    """
    _decide(approval_id, Vote.REJECTED, **options)


@approvals.command()
@_approval_argument
@click.argument("changes", metavar="NAME=VALUE...", nargs=-1, required=True, callback=assignments)
@click.option(
    "--reason", help="Your reason, which the audit trail keeps. Some rules require a reason."
)
@messages_seen_option
@as_option
@wait_option(10)
@output.json_option
def edit(approval_id: str, **options: Any) -> None:
    """Change a call's params, and vote to approve the changed call.

    A text param takes VALUE as it is. Any other param takes JSON, as in `cents=2000` or
    `'tags=["a"]'`. For a masked param, VALUE is tried as text and then as JSON. The command needs a
    reviewer token.
    """
    _decide(approval_id, Vote.EDITED, **options)


def _decide(
    approval_id: str,
    vote: Vote,
    *,
    address: str | None,
    wait: int,
    as_json: bool,
    changes: dict[str, str] | None = None,
    **body: Any,
) -> None:
    server = ApiServer.find()
    candidates = server.reviewers(address)
    approval = _read(candidates[0], approval_id)
    api = _one_who_may(candidates, approval)
    if changes:
        body["params"] = {
            name: text if isinstance(approval.params.get(name), str) else json_or_text(text)
            for name, text in changes.items()
        }
    try:
        receipt = _post(api, approval, vote, body)
    except Refused as refusal:
        if refusal.code == "reason_required":
            raise InvalidInput(f'{refusal} Add --reason "...".') from None
        if refusal.code == "unseen_messages":
            approval = _read(api, approval_id)
            if not as_json:
                _show_messages(approval)
            count = len(approval.waiting_messages)
            raise Conflict(f"{refusal} To go on, add --messages-seen {count}.") from None
        if refusal.code == InvalidParams.code:
            names = ", ".join(approval.params) or "none"
            raise InvalidInput(f"{refusal}. The params of {approval.tool} are: {names}.") from None
        raise
    if as_json:
        output.print_json(receipt)
        return
    approval = _read(api, receipt.approval_id)
    who = f" as {api.email}" if api.email else ""
    output.say(f"{vote.capitalize()}{who}: {output.invocation(approval.tool, approval.params)}")
    if approval.status is ApprovalStatus.PENDING:
        output.say(f"It still needs {_needs(approval)}.")
        output.suggest(f"hitl approvals approve {approval.approval_id}  # by another reviewer")
    else:
        display.show_answer_result(api.for_reading(), approval.workflow_id, approval.call_id, wait)


def _post(api: ApiClient, approval: Approval, vote: Vote, body: dict[str, Any]) -> Receipt:
    """A mask does not tell a param's type. So its value goes as text, and if refused, as JSON."""
    path = f"/approvals/{approval.approval_id}/decision"
    try:
        return api.post(Receipt, path, decision=vote, **body)
    except Refused as refusal:
        as_json = {
            name: value
            for name, text in body.get("params", {}).items()
            if name in approval.sensitive
            and re.search(rf"(^|; ){re.escape(name)}[:.]", str(refusal))
            if not isinstance(value := json_or_text(text), str)
        }
        if refusal.code != InvalidParams.code or not as_json:
            raise
    return api.post(Receipt, path, decision=vote, **body | {"params": body["params"] | as_json})


def _one_who_may(candidates: list[ApiClient], approval: Approval) -> ApiClient:
    """Asks before voting, since a refused vote would stay in the audit trail."""
    if len(candidates) == 1:
        return candidates[0]
    query = {"mine": True, "status": approval.status, "limit": limits.PAGE_ITEMS}
    for api in candidates:
        theirs = api.every(Approval, "/approvals", **query)
        if any(each.approval_id == approval.approval_id for each in theirs):
            return api
    raise Forbidden(f"None of `hitl dev`'s reviewers may vote on this. {approval.warning or ''}")


def _read(api: ApiClient, approval_id: str) -> Approval:
    return api.for_reading().get(Approval, f"/approvals/{approval_id}")


def _show_messages(approval: Approval) -> None:
    for text in approval.waiting_messages:
        output.heading("The user has written since this call was made")
        output.quote(text)
        output.say()


def _row(approval: Approval) -> tuple[object, ...]:
    pending = approval.status is ApprovalStatus.PENDING
    return (
        approval.approval_id,
        approval.status,
        approval.risk_tier.lower(),
        output.count(approval.votes_needed, "vote") if pending else None,
        output.from_now(approval.expires_at) if pending else None,
        output.brief(output.invocation(approval.tool, approval.params)),
    )


def _needs(approval: Approval) -> str:
    votes = output.count(approval.votes_needed, "more vote" if approval.decisions else "vote")
    reason = ", with a written reason" if approval.reason_required else ""
    return f"{votes}{reason} (has {', and '.join(each.progress for each in approval.quorums)})"


def _vote(vote: Decision) -> str:
    said = f": {output.one_line(vote.reason)}" if vote.reason else ""
    when = output.from_now(vote.decided_at)
    return f"{vote.approver} {vote.decision.lower()} {when} via {vote.via.lower()}{said}"
