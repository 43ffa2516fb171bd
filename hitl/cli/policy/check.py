"""`hitl policy check`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click

from hitl.app import App, load_app
from hitl.cli import output
from hitl.errors import PolicyError
from hitl.policy import Policies, Policy
from hitl.policy.review import Review, review
from hitl.settings import Settings
from hitl.upkeep import rotations


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@output.json_option
def check(file: Path | None, strict: bool, as_json: bool) -> None:
    """Load a policy, and show what it means for each tool.

    FILE is a policy file or a folder of them, and defaults to HITL_POLICY. A tool is red if its
    calls are always stopped, yellow if some are, and green if none are. The check fails on a name
    that matches nothing in HITL_APP or `[tools]`. It warns of doubtful rules and unreadable
    calendar files.
    """
    settings = Settings.load()
    path = file or settings.hitl_policy
    app = load_app(settings.hitl_app)
    policies = Policies(path, app).all()
    reviews = {tenant: review_of(policy, app) for tenant, policy in policies.items()}
    if as_json:
        output.print_json(
            [
                {"tenant": tenant, "digest": policies[tenant].digest, **vars(found)}
                for tenant, found in reviews.items()
            ]
        )
    else:
        for tenant, found in reviews.items():
            _show(f"Tenant {tenant}" if tenant else str(path), policies[tenant], found)
        if not app.tools:
            output.note("Set HITL_APP to check the rules against your tools as well.")
    if strict and (warnings := sum(len(found.warnings) for found in reviews.values())):
        raise PolicyError(f"{path} has {output.count(warnings, 'warning')}.")


def review_of(policy: Policy, app: App) -> Review:
    found = review(policy, app)
    return Review(found.tools, (*found.warnings, *_unreadable_calendars(policy)))


def _unreadable_calendars(policy: Policy) -> Iterator[str]:
    """Feeds are left to `hitl doctor`, so that a check needs no network."""
    for name, group in policy.groups.items():
        if group.on_call and not rotations.is_feed(group.on_call):
            try:
                rotations.shifts_in(group.on_call, datetime.now(UTC))
            except PolicyError as error:
                yield f"groups.{name}.on_call: {error}"


def _show(title: str, policy: Policy, found: Review) -> None:
    rules = output.count(len(policy.rules), "rule")
    output.heading(f"{title} is valid: {rules}, {output.count(len(policy.groups), 'group')}.")
    if found.tools:
        output.table(
            ("colour", "tool", "tier", "why"),
            ((each.colour, each.tool, each.risk_tier.lower(), each.why) for each in found.tools),
        )
    for warning in found.warnings:
        output.say(f"Warning: {warning}")
