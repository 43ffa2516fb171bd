"""Real processes export to a collector that reads OTLP with OpenTelemetry's own classes."""

import re

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hitl import tracing
from hitl.embedded.fake_anthropic import QuietHandler, serve
from hitl.errors import ConfigError
from tests.docs import pages
from tests.support.cluster_steps import assert_paid_once, pay_then_finish
from tests.support.waiting import wait_until

PAGE = "docs/guides/monitoring.md#tracing"
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADER = f"00-{TRACE}-{CALLER}-01"
TELLS_ITS_SPAN = """
from opentelemetry import trace

def write_to_ledger(ctx, tool, write=write_to_ledger, **params):
    write(ctx, tool, span=f"{trace.get_current_span().get_span_context().span_id:016x}")
"""


@pytest.fixture
def collector():
    class Collector(QuietHandler):
        spans = []  # noqa: RUF012

        def do_POST(self):
            assert self.path == "/v1/traces"
            for resource in ExportTraceServiceRequest.FromString(self.read_body()).resource_spans:
                self.spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.answer(200, b"", "application/x-protobuf")

    with serve(Collector) as Collector.url:
        yield Collector


def test_one_trace_follows_a_workflow_through_every_process(collector, cluster, claude):
    claude.respond = pay_then_finish
    with (cluster.folder / "app.py").open("a") as app:
        app.write(TELLS_ITS_SPAN)
    (settings,) = pages.blocks(PAGE, "dotenv")
    (cluster.folder / ".env").write_text(settings.replace("http://localhost:4318", collector.url))
    cluster.env["OTEL_BSP_SCHEDULE_DELAY"] = "50"
    cluster.start_all()

    body = {"agent": "teller", "input": "Pay A-100", "workflow_id": "wf-1"}
    cluster.api().post("/workflows", json=body, headers={"traceparent": HEADER})
    cluster.decide(*cluster.wait_for("wf-1", "PAUSED_FOR_APPROVAL")["pending_approvals"])
    assert_paid_once(cluster, "wf-1")

    root, decision = "POST /v1/agent/workflows", "POST /v1/agent/approvals/<approval_id>/decision"
    parents = {
        "job ask_model": root,
        "chat claude-sonnet-5-6": "job ask_model",
        "await approval": root,
        decision: root,
        "job run_call": root,
        "execute_tool pay": "job run_call",
    }

    def tree():
        names = {span.span_id: span.name for span in collector.spans}
        return {span.name: names.get(span.parent_span_id) for span in collector.spans}

    wait_until(lambda: parents.items() <= tree().items(), what=f"the spans {parents}")
    named = {span.name: span for span in collector.spans}
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    assert named[root].parent_span_id.hex() == CALLER
    assert cluster.ledger()[0]["params"]["span"] == named["execute_tool pay"].span_id.hex()
    assert named["await approval"].start_time_unix_nano < named[decision].start_time_unix_nano
    assert "approval.approved" in [event.name for event in named[decision].events]
    audited = cluster.sql("SELECT DISTINCT trace_id FROM hitl.audit_events WHERE workflow_id > ''")
    assert audited == [(TRACE,)]
    assert "A-100" not in str(collector.spans)
    promised = set(re.findall(r"`((?:hitl|gen_ai)\.[\w.]+)`", pages.read(PAGE)))
    sent = {each.key for span in collector.spans for each in span.attributes}
    assert promised - sent == {"hitl.resolution_id"}


@pytest.mark.parametrize("header", [HEADER, None, "nonsense", f"00-{'0' * 32}-{CALLER}-01"])
def test_with_no_exporter_a_workflow_still_takes_a_valid_trace_id_from_its_caller(header):
    with tracing.root_span("request", header):
        trace_id = tracing.begin_trace()["trace_id"]

    assert re.fullmatch("(?!0{32})[0-9a-f]{32}", trace_id)
    assert (trace_id == TRACE) == (header == HEADER)


def test_grpc_is_refused_with_the_way_out(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")

    with pytest.raises(ConfigError, match="OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"):
        tracing.configure()
