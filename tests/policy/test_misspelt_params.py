"""A misspelt param in a rule for an outside tool, whose params are unknown at load."""

from dataclasses import replace
from typing import Any

import pytest

from hitl import App
from hitl.policy import Action, parse_policy
from hitl.policy.examples import parse_examples, run_examples
from tests.policy.support import names, refund, text

GUARDED = 'when = "has(params.cnts) && params.cnts > 5000"\n'


def outside(*rules):
    return parse_policy(text(*rules, top='tools.refund = "medium"'), App())


def asks(read, given):
    verdict = outside(f"when = \"'{read}' in params\"").judge(refund(**{given: 1}))
    return verdict.action is Action.ASK


@pytest.mark.parametrize(
    "rule",
    [
        GUARDED,
        "when = \"'cnts' in params && params['cnts'] > 5000\"",
        'when = "(has(params.cnts) ? params.cnts : 0) > 5000"',
        'total = { of = "has(params.cnts) ? params.cnts : 0", within = "1h", over = 5000 }',
        'total = { of = "1", per = "has(params.cnts)", within = "1h", over = 5 }',
    ],
)
def test_a_misspelt_param_asks_and_the_reason_gives_both_spellings(rule):
    verdict = outside(rule).judge(refund(cents=800000))
    assert verdict.action is Action.ASK
    assert verdict.matches[0].reason == (
        "This rule could not be checked, so a person must decide: it reads `params.cnts`, "
        "but the call has `params.cents`; one of the two is probably misspelt."
    )


def test_a_deny_rule_denies_and_a_shadow_rule_only_records():
    call = refund(cents=800000)
    assert outside(GUARDED + 'action = "deny"').judge(call).action is Action.DENY
    verdict = outside(GUARDED + 'mode = "shadow"').judge(call)
    assert (verdict.action, names(verdict.shadowed)) == (Action.ALLOW, ["r1"])


@pytest.mark.parametrize(
    ("when", "params", "meant"),
    [
        ("has(params.main.cnts)", {"main": {"cents": 1}}, "params.main.cents"),
        ("has(params.mian) && params.mian.cents > 0", {"main": {"cents": 1}}, "params.main"),
        (
            "params.lines.exists(line, has(line.cnts))",
            {"lines": [{}, {"cents": 1}]},
            "params.lines[].cents",
        ),
    ],
)
def test_a_nested_param_is_checked(when, params, meant):
    (match,) = outside(f'when = "{when}"').judge(refund(**params)).matches
    assert f"the call has `{meant}`" in match.reason


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Cents", "cents"),
        ("ID", "id"),
        ("orderId", "order_id"),
        ("dry-run", "dry_run"),
        ("dryrun", "dry_run"),
        ("line_1", "line1"),
        ("cetns", "cents"),
        ("ammount", "amount"),
        ("amoumt", "amount"),
        ("usr_id", "userId"),
        ("max_sise", "max_size"),
        ("base_ulr", "base_url"),
        ("recipient", "recipients"),
    ],
)
def test_letter_case_separators_and_one_slip_are_misspellings(one, other):
    assert asks(one, other)
    assert asks(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ip", "id"),
        ("to", "cc"),
        ("cc", "bcc"),
        ("tag", "tags"),
        ("line1", "line2"),
        ("line1", "lines"),
        ("address", "address2"),
        ("source_ip", "source_id"),
        ("sourceIp", "sourceId"),
        ("mail_cc", "mail_bcc"),
        ("image_tag", "image_tags"),
        ("offset_x", "offset_y"),
        ("min_cents", "max_cents"),
        ("sender", "gender"),
        ("mode", "model"),
        ("content", "context"),
        ("cents", "note"),
    ],
)
def test_different_params_with_similar_names_raise_no_alarm(one, other):
    assert not asks(one, other)
    assert not asks(other, one)


def test_a_call_that_has_the_param_is_judged_by_it():
    assert outside(GUARDED).judge(refund(cnts=1, cents=800000)).action is Action.ALLOW


def test_a_rule_may_read_both_spellings_but_another_rule_excuses_nothing():
    both = 'when = "has(params.cnts) || has(params.cents) && params.cents > 5000"'
    assert names(outside(both, GUARDED).judge(refund(cents=1)).matches) == ["r2"]


def test_an_item_of_a_list_is_no_param():
    loaded = outside("when = \"'fraud' in params.flags\"")
    assert loaded.judge(refund(flags=["Fraud"])).action is Action.ALLOW


def test_a_param_that_the_app_declares_is_no_misspelling_but_a_free_form_key_may_be():
    app = App()

    @app.tool(risk_tier="medium")
    def credit(label: str = "", labels: str = "", extra: dict[str, Any] | None = None) -> None:
        """Refund an order."""

    rules = text('when = "has(params.label)"', 'when = "has(params.extra.cnts)"')
    loaded = parse_policy(rules.replace('"refund"', '"credit"'), app)
    call = replace(refund(labels="a", extra={"cents": 1}), tool="credit")
    assert names(loaded.judge(call).matches) == ["r2"]


def test_a_name_with_markup_or_control_characters_is_not_quoted():
    (match,) = outside(GUARDED).judge(refund(**{"`cents\n\u202e": 1})).matches
    assert "but the call has a param with nearly that name;" in match.reason


def test_an_example_that_passes_only_through_the_misspelling_fails():
    example = '[[examples]]\nname = "e"\ntool = "refund"\nparams.cents = 8000\nexpect = "ask"'
    (outcome,) = run_examples(outside(GUARDED), parse_examples(example))
    assert "cannot be evaluated: it reads `params.cnts`" in outcome.failure


def test_a_misspelt_metadata_key_asks_unless_the_call_has_that_key_too():
    loaded = outside("when = \"has(metadata.regoin) && metadata.regoin == 'eu'\"")
    verdict = loaded.judge(replace(refund(), metadata={"region": "eu"}))
    assert verdict.action is Action.ASK
    assert "`metadata.regoin`, but the call has `metadata.region`" in verdict.matches[0].reason
    for metadata in ({}, {"plan": "free"}, {"regoin": "us", "region": "eu"}):
        assert loaded.judge(replace(refund(region="eu"), metadata=metadata)).action is Action.ALLOW


def test_a_param_that_the_app_declares_excuses_no_metadata_key():
    app = App()

    @app.tool(risk_tier="medium")
    def credit(region: str = "") -> None:
        """Refund an order."""

    rule = text('when = "has(metadata.regoin)"\naction = "deny"')
    loaded = parse_policy(rule.replace('"refund"', '"credit"'), app)
    call = replace(refund(), tool="credit", metadata={"region": "eu"})
    assert loaded.judge(call).action is Action.DENY
