import ast
import enum
import os
import re
import subprocess
import threading
from contextlib import contextmanager

from werkzeug.serving import make_server

from hitl import limits
from hitl.embedded.ports import LOOPBACK
from hitl.errors import Forbidden, InvalidParams, PolicyError
from hitl.schemas import enums, requests, resources
from hitl.settings import Settings
from hitl_webhooks.error_handlers import STATUSES
from tests.docs import pages
from tests.support.api import MANUAL, PREFIX
from tests.support.programs import require


def section(title):
    return re.search(rf"(?ms)^#+ {re.escape(title)}\n(.*?)(?=^#+ |\Z)", MANUAL)[1]


@contextmanager
def served(site):
    """Over a socket, with the work that each request causes done just after it."""
    site.app.teardown_request(lambda error: site.work())
    server = make_server(LOOPBACK, 0, site.app)
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    try:
        yield f"http://{LOOPBACK}:{server.port}"
    finally:
        server.shutdown()


def test_the_examples_print_what_their_comments_say(site):
    for program in ("curl", "jq"):
        require(program)
    script = "\n".join(pages.blocks("docs/reference/api.md", "sh"))
    tokens = {"AGENT_TOKEN": site.agent.token, "REVIEWER_TOKEN": site.ana.token}

    with served(site) as url:
        env = {"PATH": os.environ["PATH"], "HITL_URL": url, **tokens}
        printed = subprocess.check_output(["sh", "-ec", script], env=env, text=True, timeout=120)

    assert printed.splitlines() == re.findall(r"^# (.*)", script, re.MULTILINE)


def test_the_manual_has_exactly_the_routes_of_the_application(site):
    outside = {
        f"{method} {rule.rule}"
        for rule in site.app.url_map.iter_rules()
        if not rule.rule.startswith(PREFIX)
        and ".inbox." not in site.app.view_functions[rule.endpoint].__module__
        for method in rule.methods - {"HEAD", "OPTIONS"}
    }

    documented = set(re.findall(r"^\| `([A-Z]+ /\S+)`", MANUAL, re.MULTILINE))

    assert documented == outside | {f"{method} {path}" for _, method, path in site.routes()}


def test_the_manual_has_every_problem_code_that_the_api_can_raise():
    raised = {
        keyword.value.value
        for folder in ("hitl/app", "hitl/engine", "hitl/identity", "webhooks")
        for path in (pages.ROOT / folder).rglob("*.py")
        if not {"inbox", "sessions.py", "provider.py"} & {*path.parts}  # Their refusals are pages.
        for keyword in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(keyword, ast.keyword) and keyword.arg == "code"
        if isinstance(keyword.value, ast.Constant)
    }
    # These two always come with a code of their own.
    general = {kind.code for kind in STATUSES if kind not in (Forbidden, PolicyError)}

    documented = set(re.findall(r"^\| \d+ \| `(\w+)`", section("Problems"), re.MULTILINE))

    others = {InvalidParams.code, "bad_request", "method_not_allowed", "internal_error"}
    others.add("sign_in_required")  # `missing_sign_in` returns it.
    assert documented == raised | general | others


def test_the_manual_has_exactly_the_fields_of_each_object():
    for titles, model in {
        "Workflow": resources.Workflow,
        "Call": resources.Call,
        "Approval": resources.Approval,
        "Receipt": resources.Receipt,
        "Checkpoint": resources.Checkpoint,
        "Checkpoint, FullCheckpoint": resources.FullCheckpoint,
        "AuditEvent": resources.AuditEvent,
        "`POST /approvals/{approval_id}/decision`": requests.DecisionRequest,
    }.items():
        tables = "".join(map(section, titles.split(", ")))
        first_column = " ".join(re.findall(r"^\| (.*?) \|", tables, re.MULTILINE))
        assert set(re.findall(r"`(\w+)`", first_column)) == model.model_fields.keys()


def test_the_manual_has_every_value_of_every_enumeration_and_every_limit():
    for name, words in vars(enums).items():
        if isinstance(words, enum.EnumType) and name != "Role":
            assert all(f"`{word}`" in MANUAL for word in words), name
    figures = [figure for name, figure in vars(limits).items() if name.isupper()]
    for figure in [*figures, Settings.model_fields["hitl_requests_per_minute"].default]:
        assert f"| {figure:,} " in section("Limits")
