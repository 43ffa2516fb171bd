"""Reads a scrape as Prometheus would."""

import subprocess

from prometheus_client.parser import text_string_to_metric_families

from hitl.reports.metrics.aggregator import count_new_events
from hitl.reports.metrics.exporter import render_metrics
from hitl.runtime.registry import job_queues
from tests.support.programs import require


class Reading:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __getitem__(self, name):
        """What is not zero, by its labels' values. These go in the order of the labels' names."""
        named = [each for each in self.samples if each.name == f"hitl_{name}"]
        assert named, f"There is no hitl_{name}"
        return {" ".join(each.labels.values()): each.value for each in named if each.value}

    def value(self, name):
        return self[name].get("", 0)

    def values_of(self, label):
        return {each.labels[label] for each in self.samples if label in each.labels}

    def totals(self):
        """Every series that may never go down."""
        return {
            (each.name, *each.labels.values()): each.value
            for family in self.families
            for each in family.samples
            if family.type != "gauge"
        }


def scraped(engine):
    return Reading(render_metrics(engine, job_queues()).decode())


def counted(engine):
    """After beat's turn."""
    count_new_events(engine)
    return scraped(engine)


def promtool(*arguments, given=None):
    __tracebackhide__ = True
    command = [require("promtool"), *arguments]
    done = subprocess.run(command, input=given, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
