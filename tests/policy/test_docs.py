import json
import tomllib
from dataclasses import astuple
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import jsonschema_rs
import pytest

from hitl.errors import PolicyError
from hitl.policy import parse_policy
from hitl.policy.examples import Example, load_examples, parse_examples, run_examples
from hitl.policy.schedule import Calendar
from hitl.policy.spec import Group, PolicySpec, RuleSpec, WeeklySummary
from tests.docs.pages import blocks, read

POLICY, REFERENCE = "docs/guides/policy.md", "docs/reference/policy.md"
SCHEDULES = f"{POLICY}#working-hours"
PAGES = [POLICY, REFERENCE]
# Each file is named after the section of the guide whose policy it tests.
EXAMPLES = sorted((Path(__file__).parent / "guide_examples").iterdir())
SCHEMA = jsonschema_rs.validator_for(json.loads(read("policy.schema.json")))


def test_every_policy_loads_fits_the_schema_and_passes_the_examples_after_it():
    policy = None
    for block in blocks(POLICY, "toml"):
        if block.startswith("[[examples]]"):
            assert not [o.failure for o in run_examples(policy, parse_examples(block)) if o.failure]
        else:
            policy = parse_policy(block)
            SCHEMA.validate(json.loads(json.dumps(tomllib.loads(block), default=str)))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_recipe_and_rollout_stage_does_what_the_guide_says(path):
    (source,) = blocks(f"{POLICY}#{path.stem}", "toml")
    outcomes = run_examples(parse_policy(source), load_examples(path))
    assert not [outcome.failure for outcome in outcomes if outcome.failure]


def test_the_schema_refuses_a_misspelt_key():
    assert not SCHEMA.is_valid(tomllib.loads(blocks(POLICY, "toml")[0].replace("when", "wen")))


@pytest.mark.parametrize("table", [PolicySpec, Group, RuleSpec, Calendar, WeeklySummary, Example])
def test_every_key_is_documented(table):
    assert not [key for key in table.model_fields if f"`{key}`" not in "".join(map(read, PAGES))]


def test_the_error_shown_is_the_real_one():
    source = blocks(POLICY, "toml")[0].replace("when", "wen") + "quorum = 3"
    with pytest.raises(PolicyError) as raised:
        parse_policy(source, origin="policy.toml")
    assert f"{raised.value}\n" == blocks(f"{REFERENCE}#loading", "text")[0]


@pytest.mark.parametrize("asked", ["2027-03-02 10:00", "2027-03-02 15:00", "2027-03-05 16:50"])
def test_the_schedules_shown_are_the_real_ones(asked):
    policy, zone = parse_policy(blocks(SCHEDULES, "toml")[0]), ZoneInfo("Europe/Berlin")
    now = datetime.fromisoformat(asked).replace(tzinfo=zone)
    moments = now, *astuple(policy.schedule(policy.default_timers, now))
    assert " | ".join(f"{m.astimezone(zone):%a %H:%M}" for m in moments) in read(SCHEDULES)
