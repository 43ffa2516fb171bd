"""The alert rules, the dashboard and the manual, against what a scrape really has."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.docs.pages import anchors, blocks, read
from tests.reports.metrics.support import promtool, scraped

MANUAL = "docs/guides/monitoring.md"
CASES = Path(__file__).with_name("alerts.test.yml")
(GROUP,) = yaml.safe_load(read("monitoring/alerts.yml"))["groups"]
ALERTS = {rule["alert"]: rule for rule in GROUP["rules"] if "alert" in rule}


def dashboard_queries():
    panels = json.loads(read("monitoring/dashboard.json"))["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    return [each.replace("$window", "1h").replace("$job", "hitl") for each in queries]


@pytest.fixture
def figures(system):
    return scraped(system.engine)


@pytest.mark.slow
def test_the_alerts_fire_when_they_should_and_only_then():
    tests = yaml.safe_load(CASES.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]

    promtool("test", "rules", CASES)

    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == ALERTS.keys()


def test_every_alert_is_in_the_manual_and_leads_to_the_runbook():
    assert set(re.findall(r"`(Hitl\w+)`", read(MANUAL))) == ALERTS.keys()
    for rule in ALERTS.values():
        page, _, anchor = rule["annotations"]["runbook"].partition("#")
        assert anchor in anchors(page), rule["alert"]


def test_every_query_of_the_dashboard_and_the_manual_parses(tmp_path):
    queries = [*dashboard_queries(), *blocks(MANUAL, "promql")]
    rules = [{"record": f"query:n{n}", "expr": each} for n, each in enumerate(queries)]
    path = tmp_path / "queries.yml"
    path.write_text(yaml.safe_dump({"groups": [{"name": "queries", "rules": rules}]}))

    assert f"{len(queries)} rules found" in promtool("check", "rules", path)


def test_every_series_label_and_value_that_a_query_names_exists(figures):
    queries = [
        *dashboard_queries(),
        *blocks(MANUAL, "promql"),
        *(rule["expr"] for rule in GROUP["rules"]),
    ]
    recorded = {rule.get("record") for rule in GROUP["rules"]}
    for query in queries:
        assert set(re.findall(r"hitl:[\w:]+", query)) <= recorded, query
        labels = {"job"}
        for name, matchers in re.findall(r"\b(hitl_\w+)(?:\{(.*?)\})?", query):
            series = [each.labels for each in figures.samples if each.name == name]
            assert series, name
            labels.update(series[0])
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                if label != "job":
                    assert set(values.split("|")) <= {each[label] for each in series}, query
        if "hitl:" not in query:
            assert set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) <= labels


def test_the_dashboard_shows_every_metric(figures):
    queries = " ".join(dashboard_queries())

    assert [each.name for each in figures.families if each.name not in queries] == []


def test_the_manual_lists_every_metric_with_its_labels_and_their_fixed_values(figures):
    rows = re.findall(r"(?m)^\| `(hitl_\w+)` \|(.*?)\|", read(MANUAL))
    listed = {name: set(re.findall(r"`(\w+)`", labels)) for name, labels in rows}

    def words(family):
        pairs = [pair for each in family.samples for pair in each.labels.items() if pair[0] != "le"]
        open_ended = ("tool", "model", "category", "batch", "do_not_retry", "queue")
        return {label for label, _ in pairs} | {v for label, v in pairs if label not in open_ended}

    assert listed == {
        each.name + ("_total" if each.type == "counter" else ""): words(each)
        for each in figures.families
    }


def test_prometheus_takes_the_manuals_configuration(tmp_path):
    (tmp_path / "prometheus.yml").write_text(blocks(MANUAL, "yaml")[0])
    (tmp_path / "alerts.yml").write_text(read("monitoring/alerts.yml"))
    (tmp_path / "hitl-token").touch()

    checked = promtool("check", "config", tmp_path / "prometheus.yml")

    assert f"{len(GROUP['rules'])} rules found" in checked
