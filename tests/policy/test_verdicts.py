from dataclasses import replace
from datetime import timedelta

import pytest

from hitl.policy import Action, Requirement, Timers, parse_policy
from hitl.schemas.enums import RiskTier
from tests.policy.support import GROUPS, names, policy, refund

LARGE = 'when = "params.cents > 100"\n'
SHADOW = 'mode = "shadow"\n'


@pytest.mark.parametrize(
    ("mode", "tier", "asks", "shadowed"),
    [
        ("enforce", "low", [], []),
        ("enforce", "medium", [], []),
        ("enforce", "high", ["high-risk"], []),
        ("enforce", "critical", ["critical-risk"], []),
        ("shadow", "high", [], ["high-risk"]),
        ("shadow", "critical", ["critical-risk"], []),
    ],
)
def test_the_tier_decides_when_no_rule_matches(mode, tier, asks, shadowed):
    verdict = policy(LARGE, top=f'mode = "{mode}"').judge(refund(tier, cents=100))
    assert verdict.action is (Action.ASK if asks else Action.ALLOW)
    assert (names(verdict.matches), names(verdict.shadowed)) == (asks, shadowed)
    assert [each.group for each in verdict.requirements] == ["support"] * len(asks)


@pytest.mark.parametrize("tier", RiskTier)
def test_a_matching_rule_governs_every_tier_and_critical_needs_a_reason(tier):
    verdict = policy(LARGE + 'reviewers = "finance"').judge(refund(tier, cents=101))
    assert names(verdict.matches) == ["r1"]
    assert verdict.requirements == (
        Requirement(group="finance", require_reason=tier is RiskTier.CRITICAL),
    )


@pytest.mark.parametrize("rules", [("", 'action = "deny"'), ('action = "DENY"', "")])
def test_deny_beats_ask_in_either_order(rules):
    verdict = policy(*rules).judge(refund("critical"))
    assert (verdict.action, verdict.requirements) == (Action.DENY, ())
    assert [match.reason for match in verdict.matches] == ["This tool is not allowed."]


def test_requirements_add_up_and_the_earliest_of_each_timer_wins():
    verdict = policy(
        'expire_after = "2d"\nremind_after = "5m"',
        'reviewers = "finance"\nquorum = 2\nexpire_after = "1d"',
        'expire_after = "3d"',
        defaults='start_within = "1h30m"',
    ).judge(refund())
    assert verdict.requirements == (
        Requirement(group="support"),
        Requirement(group="finance", quorum=2),
    )
    assert verdict.timers == Timers(
        remind_after=timedelta(minutes=5),
        escalate_after=timedelta(hours=1),
        expire_after=timedelta(days=1),
        start_within=timedelta(minutes=90),
    )
    assert Timers.model_validate_json(verdict.timers.model_dump_json()) == verdict.timers


def test_a_rule_can_turn_off_what_the_defaults_turn_on():
    loaded = policy("require_reason = false", defaults="require_reason = true")
    assert loaded.default_requirement.require_reason
    assert not loaded.judge(refund()).requirements[0].require_reason


@pytest.mark.parametrize(
    ("top", "rule", "tier", "asks", "shadowed"),
    [
        ("", SHADOW + 'action = "deny"', "medium", [], ["r1"]),
        ("", SHADOW, "high", ["high-risk"], ["r1"]),
        (SHADOW, "", "high", [], ["r1"]),
        (SHADOW, 'action = "deny"', "critical", ["critical-risk"], ["r1"]),
        (SHADOW, 'mode = "Enforce"', "high", ["r1"], []),
    ],
)
def test_a_shadow_rule_is_recorded_and_loosens_nothing(top, rule, tier, asks, shadowed):
    verdict = policy(rule, top=top).judge(refund(tier))
    assert verdict.action is (Action.ASK if asks else Action.ALLOW)
    assert (names(verdict.matches), names(verdict.shadowed)) == (asks, shadowed)


@pytest.mark.parametrize(
    ("when", "params", "cause"),
    [
        ("params.cents > 100", {}, "`cents` is missing"),
        *[
            ("params.cents > 100", {"cents": cents}, "wrong type")
            for cents in (None, [1], "nan", "5", True, float("nan"))
        ],
        ("params.cents > 100", {"cents": 10**400}, "cannot represent"),
        ("params.cents", {"cents": 0}, "true or false"),
        ("params.cents * 2 > 100", {"cents": 1.5}, "mixes whole numbers with decimals"),
        ("params.cents * 4 > 100", {"cents": 2**62}, "too large"),
        ("1 / params.cents > 100", {"cents": 0}, "divides by zero"),
        ("sql_writes(params.query)", {"query": None}, "cannot take"),
    ],
)
def test_a_rule_that_cannot_be_evaluated_takes_its_action(when, params, cause):
    verdict = policy(f'when = "{when}"\naction = "deny"').judge(refund(**params))
    assert verdict.action is Action.DENY
    assert "could not be checked, so the call is denied" in verdict.matches[0].reason
    verdict = policy(f'when = "{when}"').judge(refund(**params))
    assert verdict.action is Action.ASK
    assert cause in verdict.matches[0].reason
    assert verdict.requirements == (Requirement(group="support"),)


@pytest.mark.parametrize("tier", ["high", "critical"])
def test_a_rule_that_cannot_be_evaluated_does_not_take_the_place_of_the_tier(tier):
    small = policy('when = "params.cents < 100"\nreviewers = "finance"', defaults="quorum = 2")
    assert names(small.judge(refund(tier, cents=99)).matches) == ["r1"]
    verdict = small.judge(refund(tier, cents="1000000"))
    assert names(verdict.matches) == ["r1", f"{tier}-risk"]
    assert [each.group for each in verdict.requirements] == ["finance", "support"]


@pytest.mark.parametrize(
    "when", ["int(params.card) > 1", "metadata[params.card] > 1", "sum([params.card]) > 1"]
)
def test_a_failing_rule_shows_no_param_in_its_reason_or_the_log(when, caplog, capfd):
    verdict = policy(f'when = "{when}"').judge(refund(card="secret4242"))
    assert "could not be checked" in verdict.matches[0].reason
    assert "4242" not in verdict.matches[0].reason + caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("when", "matching", "other"),
    [
        ("params.x > 100", 100.5, 100.0),
        ("params.x > 99.5", 100, 99),
        ("params.x > 100", 2**63, 0),
        ("params.x > 100", 10**30, 1e-30),
        ("params.x != 'safe'", "safe\0evil", "safe"),
        ("params.x.contains('evil')", "safe\0evil", "safe\0"),
        ("type(params.x) != int", "1", 1),
        ("double(params.x) > 50", "50.01", "50.00"),
        ("sum(params.x.map(line, line.n)) > 2", [{"n": 1}, {"n": 2}], []),
        ("max(params.x) > 2 && min(params.x) > 0", [1, 3], [0, 3]),
        ("params.x.trim().lowerAscii().split('@')[1] == 'b'", " A@B ", "a@c"),
        ("params.x.upperAscii().matches('^A')", "ab", "ba"),
        ("has(params.x.y) && params.x.y", {"y": True}, {}),
        ("timestamp(params.x).getDayOfWeek() == 0", "2027-01-03T12:00:00Z", "2027-01-04T12:00:00Z"),
    ],
)
def test_conditions_see_values_whole(when, matching, other):
    loaded = policy(f'when = "{when}"')
    (match,) = loaded.judge(refund(x=matching)).matches
    assert match.reason == f"This tool needs approval when {when}."
    assert loaded.judge(refund(x=other)).action is Action.ALLOW


@pytest.mark.parametrize(
    "when",
    [
        "risk_tier == 'MEDIUM'",
        "'Medium' == risk_tier",
        "risk_tier in ['HIGH', 'Medium']",
        "requested_by == 'Ana@example.com'",
        "requested_by.endsWith('@Example.com')",
        "agent == 'Bot' && tenant == 'acme' && metadata.plan == 'Free' && tool == 'refund'",
    ],
)
def test_conditions_see_the_whole_call_with_tiers_and_addresses_in_any_case(when):
    loaded = policy(f'when = "{when}"\nreason = "Matched"')
    call = replace(
        refund(),
        agent="Bot",
        tenant="acme",
        requested_by="ANA@example.COM",
        metadata={"plan": "Free"},
    )
    assert [match.reason for match in loaded.judge(call).matches] == ["Matched"]
    assert not loaded.judge(replace(refund("low"), requested_by="x@example.org")).matches


@pytest.mark.parametrize(
    ("tool", "asks"), [("pay", True), ("send_sms", True), ("payroll", False), ("resend_x", False)]
)
def test_a_rule_names_tools_by_whole_name_or_glob(tool, asks):
    rule = '[defaults]\nreviewers="support"\n[[rules]]\nname="r"\ntool=[" pay ", "send_*"]'
    assert bool(parse_policy(GROUPS + rule).judge(replace(refund(), tool=tool)).matches) is asks


@pytest.mark.parametrize(
    ("tool", "declared", "tier"),
    [
        ("get_user", RiskTier.HIGH, "HIGH"),
        ("get_secret", RiskTier.LOW, "CRITICAL"),
        ("other", RiskTier.MEDIUM, "MEDIUM"),
        ("get_user", None, "LOW"),
        ("other", None, "HIGH"),
    ],
)
def test_the_tools_table_only_raises_a_declared_tier(tool, declared, tier):
    loaded = policy(top='[tools]\nget_secret = "Critical"\n"get_*" = "low"')
    assert loaded.tier(tool, declared) == tier
