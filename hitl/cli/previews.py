"""What a call will change, as a person reads it in a terminal."""

from hitl.cli import output
from hitl.previews import Change, Depiction, depict
from hitl.schemas.resources import Approval


def show(approval: Approval) -> None:
    depiction = _depiction(approval)
    if depiction == Depiction() and not approval.preview_error:
        return
    output.say()
    output.heading("Preview")
    if approval.preview_error:
        output.verdict("FAIL", f"The preview failed. {approval.preview_error}")
    for warning in depiction.warnings:
        output.verdict("WARN", warning)
    if depiction.summary:
        output.say(f"  {output.one_line(depiction.summary)}")
    for change in depiction.changes:
        _change(change)
    for statement in depiction.statements:
        if statement.summary not in depiction.summary:
            output.say(f"  {statement.summary}")
        output.quote(statement.text)
    if mail := depiction.mail:
        if mail.audience not in depiction.summary:
            output.say(f"  A message to {mail.audience}.")
        for header, addresses in (*mail.recipients, ("Subject", (mail.subject,))):
            output.say(f"  {header}: {output.one_line(', '.join(addresses))}")
        output.quote(mail.body)


def _depiction(approval: Approval) -> Depiction:
    """With no hook, the API's `preview` only repeats what the params give."""
    own = depict(approval.params)
    given = approval.preview or {"summary": own.summary}
    if (given["summary"], given.get("before"), given.get("after")) == (own.summary, None, None):
        return own
    return depict(approval.params, approval.preview)


def _change(change: Change) -> None:
    name = f"  {change.field or 'value'}:"
    if change.lines:
        output.say(name)
        output.quote("\n".join(f"{line.mark} {line.text}" for line in change.lines))
    elif change.is_same:
        output.say(f"{name} {change.before} (unchanged)")
    else:
        output.say(f"{name} {change.before or '(none)'} → {change.after or '(none)'}")
