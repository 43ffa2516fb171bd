"""`hitl policy test`."""

from dataclasses import replace
from pathlib import Path

import click

from hitl.app import App, load_app
from hitl.cli import output
from hitl.errors import PolicyError
from hitl.policy import Policies, Policy
from hitl.policy.examples import Example, Outcome, load_examples, run_examples
from hitl.policy.review import doubts_about
from hitl.settings import Settings


@click.command()
@click.argument("examples", type=click.Path(path_type=Path), default="policy-tests.toml")
@click.option(
    "--policy",
    "file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The policy file or folder to test, instead of HITL_POLICY.",
)
@output.json_option
def test(examples: Path, file: Path | None, as_json: bool) -> None:
    """Check that example calls get the verdicts you expect.

    EXAMPLES defaults to `policy-tests.toml`. The file has entries like this:

    \b
        [[examples]]
        name = "a large refund asks"
        tool = "refund"
        params = { cents = 8000 }
        expect = "ask"
    """
    if not examples.exists():
        raise PolicyError(f"There is no {examples}. `hitl policy test --help` shows what to write.")
    settings = Settings.load()
    app = load_app(settings.hitl_app)
    policies = Policies(file or settings.hitl_policy, app)
    outcomes = [
        _run(example, policies.for_tenant(example.tenant), app)
        for example in load_examples(examples)
    ]
    if as_json:
        output.print_json([_as_json(outcome) for outcome in outcomes])
    else:
        for outcome in outcomes:
            output.verdict("FAIL" if outcome.failure else "OK", outcome.example.name)
            if outcome.failure:
                output.quote(outcome.failure)
    total = output.count(len(outcomes), "example")
    if failures := sum(outcome.failure is not None for outcome in outcomes):
        raise PolicyError(f"{failures:,} of {total} failed.")
    if not as_json:
        output.say(f"\n{total} passed.")


def _run(example: Example, policy: Policy, app: App) -> Outcome:
    """A misspelt name fails the example, which would otherwise test a call that is never made."""
    tiers = {name: tool.risk_tier for name, tool in app.tools.items()}
    (outcome,) = run_examples(policy, [example], tiers)
    failures = [outcome.failure] if outcome.failure else []
    for doubt in doubts_about(example.tool, example.params, policy, app):
        if doubt.is_misspelling:
            failures.append(doubt.problem)
        else:
            output.note(f"Warning: {example.name}: {doubt.problem}")
    return replace(outcome, failure="\n".join(failures) or None)


def _as_json(outcome: Outcome) -> dict[str, object]:
    return {
        "name": outcome.example.name,
        "verdict": outcome.verdict.action,
        "rules": [match.name for match in outcome.verdict.matches],
        "failure": outcome.failure,
    }
