"""`hitl policy backtest`."""

import sys
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

import click

from hitl.app import load_app
from hitl.cli import output
from hitl.cli.environment import load_settings
from hitl.cli.operator import connect
from hitl.cli.options import Duration, Id
from hitl.cli.policy.recorded import RecordedCalls, Rejection
from hitl.policy import Policies, Policy, load_policy
from hitl.policy import backtest as replaying
from hitl.policy.backtest import Backtest, Comparison, Recorded


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--since", type=Duration(), help="Replay only the calls of this recent period, such as `30d`."
)
@click.option(
    "--tenant",
    type=Id(),
    metavar="NAME",
    help="Replay only this tenant's calls. This is required with a folder of policies.",
)
@output.json_option
def backtest(file: Path, since: timedelta | None, tenant: str | None, as_json: bool) -> None:
    """Compare the policy in FILE with HITL_POLICY, on recorded calls.

    The command reads the calls from the database, and replays each as the model asked for it,
    before any edit.
    """
    settings = load_settings()
    app = load_app(settings.hitl_app)
    # Today's policy may name a tool that has just been renamed, which the candidate puts right.
    candidate, today = load_policy(file, app), _todays(Policies(settings.hitl_policy), tenant)
    tiers = {name: tool.risk_tier for name, tool in app.tools.items()}
    with connect(settings).snapshot() as tx:
        calls = RecordedCalls(tx, tiers, tenant=tenant, since=since)
        total = len(calls)
        label = f"Replaying {output.count(total, 'call')}"
        with click.progressbar(calls, total, label, file=sys.stderr, update_min_steps=500) as shown:
            result = replaying.backtest(shown, today, candidate)
    if as_json:
        output.print_json(_as_json(result, calls.rejections))
    elif result.calls:
        _show(result, calls.rejections)
    else:
        output.say('There are no calls to replay. With mode = "shadow", a policy gathers some.')


def _todays(policies: Policies, tenant: str | None) -> Policy:
    if tenant:
        return policies.for_tenant(tenant)
    if None not in (by_tenant := policies.all()):
        tenants = ", ".join(map(str, by_tenant))
        raise click.UsageError(f"Each tenant has its own policy. Add --tenant, one of: {tenants}.")
    return by_tenant[None]


def _show(result: Backtest, rejections: Mapping[str, Rejection]) -> None:
    calls = output.count(result.calls, "call")
    output.heading(
        f"Calls a week, today -> candidate, from {calls} over {output.span(result.period)}"
    )
    rows = [*result.rules.items(), ("(all rules)", result.overall)]
    output.table(
        ("rule", "asked", "denied", "in shadow"), ((name, *_cells(rates)) for name, rates in rows)
    )
    output.say()
    if result.let_through:
        missed = output.count(len(result.let_through), "call")
        output.heading(f"The candidate would let through {missed} that a person rejected:")
    else:
        output.say(f"The candidate still stops every rejected call ({len(rejections):,}).")
    for call in result.let_through:
        what = output.invocation(call.proposal.tool, rejections[call.call_id].params)
        output.say(f"{call.call_id}  {call.at.astimezone():%Y-%m-%d}  {what}")
        output.quote(rejections[call.call_id].reason or "")
    for warning in result.warnings:
        output.say(f"\nWarning: {warning}")


def _cells(rates: Comparison) -> list[str | None]:
    pairs = zip(vars(rates.today).values(), vars(rates.candidate).values(), strict=True)
    return [f"{old:,.1f} -> {new:,.1f}" if old or new else None for old, new in pairs]


def _as_json(result: Backtest, rejections: Mapping[str, Rejection]) -> dict[str, object]:
    def missed(call: Recorded) -> dict[str, object]:
        return {
            "call_id": call.call_id,
            "tenant": call.proposal.tenant,
            "tool": call.proposal.tool,
            "params": rejections[call.call_id].params,
            "reason": rejections[call.call_id].reason,
            "created_at": call.at,
        }

    return {
        "calls": result.calls,
        "days": result.period / timedelta(days=1),
        "overall": result.overall,
        "rules": result.rules,
        "let_through": [missed(call) for call in result.let_through],
        "warnings": result.warnings,
    }
