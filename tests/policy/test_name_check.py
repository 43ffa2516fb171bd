from typing import Any, Literal

import pytest
from pydantic import BaseModel

from hitl import App
from hitl.errors import PolicyError
from hitl.policy import Policies, parse_policy
from hitl.policy.lint import lint_policy
from tests.policy.support import text

app = App()


class Line(BaseModel):
    cents: int
    parts: list["Line"] = []


@app.tool(risk_tier="medium")
def refund(
    cents: int,
    lines: list[Line] = [],  # noqa: B006
    main: Line | None = None,
    speed: Literal["slow", "fast"] = "slow",
    extra: dict[str, Any] | None = None,
    by_sku: dict[str, Line] | None = None,
    flags: list[Literal["gift", "fraud"]] | None = None,
) -> None:
    """Refund part of an order."""


@app.tool(risk_tier="low")
def lookup(order: str) -> None:
    """Fetch an order."""


@app.tool(risk_tier="medium")
def db_drop_table(name: str) -> None:
    """Drop a table."""


app.agent("support", tools=[refund, lookup])
OUTSIDE = 'tools = { git_push = "medium", "jira_*" = "low" }'


def source(tool='"refund"', rule="", top=""):
    return text(rule, top=top).replace('tool = "refund"', f"tool = {tool}")


def refusal(source, app=app):
    with pytest.raises(PolicyError) as raised:
        parse_policy(source, app)
    return str(raised.value)


@pytest.mark.parametrize("tool", ['"refnud"', '"Refund"', '"refnud*"', '["lookup", "refunds"]'])
@pytest.mark.parametrize(
    ("app", "top"),
    [
        (app, ""),
        (app, 'tools."*" = "low"'),
        (App(), 'tools = { refund = "medium", lookup = "low" }'),
    ],
)
def test_a_tool_that_matches_nothing_is_refused_with_the_likely_spelling(tool, app, top):
    message = refusal(source(tool, top=top), app)
    assert message.startswith("policy: rules['r1'].tool: ")
    assert "did you mean 'refund'?" in message


@pytest.mark.parametrize("tool", ["db_drop_tabel", "db_Drop_table", "db_droptable", "db_dorp_*"])
def test_a_glob_in_the_tools_table_does_not_excuse_a_misspelling(tool):
    top = 'tools."db_*" = "low"'
    assert "did you mean 'db_drop_table'?" in refusal(source(f'"{tool}"', top=top))
    assert parse_policy(source('"db_drop_index"', top=top), app).rules


@pytest.mark.parametrize(
    ("entry", "meant"),
    [
        ("refnd", "refund"),
        ("Refund", "refund"),
        ("DB_*", "db_drop_table"),
        ("db-drop-*", "db_drop_table"),
    ],
)
def test_a_misspelt_entry_is_refused_if_it_would_raise_a_tier_or_has_a_rule(entry, meant):
    raising, harmless = (f'tools."{entry}" = "{tier}"' for tier in ("critical", "low"))
    assert f"did you mean '{meant}'?" in refusal(text(top=raising))
    assert f"did you mean '{meant}'?" in refusal(source(f'"{entry}"', top=harmless))
    assert parse_policy(text(top=harmless), app)
    assert parse_policy(source(f'"{entry}"', top=f'{raising}\ntools.{meant} = "medium"'), app)


@pytest.mark.parametrize("entry", ["refund_v2", "refund2", "unrefund", "hookup", "dbt_*", "*_all"])
def test_an_outside_tool_may_have_a_similar_name(entry):
    loaded = parse_policy(source(f'"{entry}"', top=f'tools."{entry}" = "critical"'), app)
    assert lint_policy(loaded, app).warnings == ()


def test_a_condition_on_a_tool_that_the_rule_does_not_cover_is_refused():
    assert "never sees 'lookup'" in refusal(source(rule="when = \"tool == 'lookup'\""))


def test_with_no_app_every_tool_must_be_listed():
    assert "List a tool that runs elsewhere in [tools]" in refusal(source(), App())
    assert parse_policy(source('"*"'), App()).rules


@pytest.mark.parametrize("tool", ["ref*", "git_push", "git_*", "jira_close", "jira_get_*", "j*"])
def test_a_name_or_glob_may_match_the_app_or_the_tools_table(tool):
    assert parse_policy(source(f'"{tool}"', top=OUTSIDE), app).rules


@pytest.mark.parametrize(
    ("when", "meant"),
    [
        ("params.cnts > 1", "cents"),
        ("has(params.cnts) && params.cnts > 1", "cents"),
        ("params [ 'cnts' ] > 1", "cents"),
        ("'cnts' in params", "cents"),
        ("has(params.main.cnts)", "cents"),
        ("params.lines[0].parts[0].cnts > 1", "cents"),
        ("params.lines.filter(a, true).exists(line, has(line.cnts))", "cents"),
        ("params.speed == 'Fast'", "fast"),
        ("agent == 'Support'", "support"),
        ("'suport' != agent", "support"),
        ("agent in ['support', 'Support']", "support"),
        ("tool == 'Refund'", "refund"),
        ("has(params.cetns)", "cents"),
        ("params.by_sku.exists(sku, has(params.by_sku[sku].cnts))", "cents"),
        ("'fraudd' in params.flags", "fraud"),
        ("agent in {'Support': true}", "support"),
        ("agent.startsWith('Supp')", "support"),
        ("agent.lowerAscii() == 'suport'", "support"),
        ("params.speed.trim().upperAscii() == 'FSAT'", "FAST"),
        ("tool.lowerAscii() == 'refnud'", "refund"),
        ("tool.endsWith('Fund')", "refund"),
        ("params.speed.contains('Fas')", "fast"),
        ("metadata.env.lowerAscii() == 'Prod'", "prod"),
        ("metadata.env.upperAscii().startsWith('Prod')", "PROD"),
    ],
)
@pytest.mark.parametrize("tool", ['"refund"', '"*"'])
def test_a_misspelling_in_a_condition_is_refused(when, meant, tool):
    message = refusal(source(tool, f'when = "{when}"', OUTSIDE))
    assert message.startswith("policy: rules['r1'].when: ")
    assert f"did you mean '{meant}'?" in message


def test_the_names_in_a_total_are_checked():
    total = 'total = { of = "params.cnts", per = "params.vendor", within = "1h", over = 1 }'
    message = refusal(source(rule=total))
    assert "total.of: 'cnts' is not a param of refund; did you mean 'cents'?" in message
    assert "total.per: 'vendor' is not a param of refund; expected one of: by_sku, cents" in message


@pytest.mark.parametrize(
    ("tool", "when"),
    [
        ("refund", "params.extra.any.thing > 1 && 'key' in params.extra"),
        ("refund", "params.size() > 1 || metadata.params.x == 'params.cnts' // params.cnts"),
        ("refund", "metadata.all(params, params.x == 1) && metadata.agent == 'Support'"),
        ("refund", "agent == null || agent == 'support' && params.speed in ['fast']"),
        ("*", "has(params.order) || has(params.branch) || agent == 'coder'"),
        ("refund", "'gift' in params.flags && 'any' in params.by_sku && agent.startsWith('sup')"),
        ("*", "tool.startsWith('delete_') || metadata.env.lowerAscii() == 'prod-É'"),
        ("refund", "agent.upperAscii() == 'SUPPORT' && tool.upperAscii() == 'REFUND'"),
        ("git_push", "params.branch == 'main' && agent == 'coder'"),
    ],
)
def test_correct_names_load(tool, when):
    assert parse_policy(source(f'"{tool}"', f'when = "{when}"', OUTSIDE), app).rules


@pytest.mark.parametrize("member", ["*@x.test", "ops-*@x.test", "%@x.test"])
def test_a_pattern_is_no_member(member):
    assert "is a pattern" in refusal(f'[groups.all]\nmembers = ["{member}"]')
    assert "is a pattern" in refusal(text(top=f'admins = ["{member}"]'))


def test_a_misspelt_change_is_refused_and_the_last_good_version_stays(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(source())
    policies = Policies(path, app)
    path.write_text(source('"refnud"'))
    policies.refresh()
    assert "did you mean 'refund'?" in policies.problems()[0]
    assert policies.for_tenant("default").rules_for("refund")


def test_the_test_fixture_does_not_start_with_a_misspelling(tmp_path, hitl):
    path = tmp_path / "policy.toml"
    path.write_text(source('"refnud"'))
    with pytest.raises(PolicyError, match="did you mean 'refund'"):
        hitl(app, path)


def test_a_catch_all_lets_a_rule_for_every_tool_read_an_outside_tools_params():
    rule = 'when = "has(params.amount) && params.amount > 5"'
    assert parse_policy(source('"*"', rule, 'tools."*" = "medium"'), app).rules
    assert "'amount' is not a param" in refusal(source('"refund"', rule, 'tools."*" = "medium"'))


def test_a_catch_all_does_not_excuse_a_renamed_tool():
    message = refusal(source('"issue_refund"', top='tools."*" = "medium"'))
    assert "'issue_refund' matches no tool of the app" in message
