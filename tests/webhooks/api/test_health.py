from contextlib import closing, contextmanager

import sqlalchemy as sa

from hitl import views
from hitl.schemas.resources import Page, Workflow
from hitl.store import timeouts
from hitl.store.database import Database
from tests.store.outages import read_only
from tests.support.api import BODIES, one_of_everything, refused


@contextmanager
def unreachable(database):
    """Its connections are ended, and new ones are refused."""
    url = database.engine.url
    server = Database(url.set(database="postgres").render_as_string(hide_password=False))
    with closing(server), server.engine.connect() as connection:
        run = connection.execution_options(isolation_level="AUTOCOMMIT").execute
        run(sa.text(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS false"))
        ending = (
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = :name"
        )
        run(sa.text(ending), {"name": url.database})
        yield
        run(sa.text(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS true"))


def test_the_probes_and_the_openapi_document_need_no_token(system):
    client = system.flask.test_client()

    assert client.get("/healthz").json == client.get("/readyz").json == {"status": "ok"}
    assert client.get("/openapi.json").json["info"]["title"] == "hitl"


def test_with_the_database_down_every_route_says_so_and_then_recovers(system, database):
    ids, client = one_of_everything(system), system.flask.test_client()

    with unreachable(database):
        assert client.get("/healthz").status_code == 200
        answers = [client.get("/readyz")] + [
            system.admin.request(method, path.format(**ids), BODIES.get(name))
            for name, method, path in system.routes()
        ]

    for answer in answers:
        assert "hitl_test" not in refused(answer, 503, "database_unavailable")
        assert answer.headers["Retry-After"] == "1"
    assert client.get("/readyz").status_code == 200
    system.agent.read("/workflows")


def test_with_the_database_read_only_changes_get_a_503_and_then_work(system, database_url):
    ids, client = one_of_everything(system), system.flask.test_client()

    with read_only(database_url):
        refused(client.get("/readyz"), 503, "database_unavailable")
        for name, method, path in system.routes():
            statuses = {
                caller.request(method, path.format(**ids), BODIES.get(name)).status_code
                for caller in (system.admin, system.agent, system.ana)
            }
            assert 500 not in statuses, name
            assert method == "GET" or 503 in statuses, name

    assert client.get("/readyz").status_code == 200
    one_of_everything(system)


def test_a_request_stops_waiting_for_the_database_within_ten_seconds(system, monkeypatch):
    allowed = []
    listing = views.list_workflows

    def noting(*given, **named):
        allowed.append(timeouts.seconds_left())
        return listing(*given, **named)

    monkeypatch.setattr(views, "list_workflows", noting)
    system.agent.read("/workflows")

    assert allowed == [8]


def test_a_wrong_path_or_method_is_a_problem_document_too(system):
    refused(system.agent.get("/nothing"), 404, "not_found")
    refused(system.agent.get("//workflows"), 404, "not_found")
    answer = system.agent.request("DELETE", "/workflows")

    refused(answer, 405, "method_not_allowed")
    assert {"GET", "POST"} <= set(answer.allow)


def test_a_bug_is_logged_and_not_shown_to_the_caller(system, monkeypatch, caplog):
    monkeypatch.setattr(views, "list_workflows", lambda *given, **named: {}["private"])

    assert "private" not in refused(system.agent.get("/workflows"), 500, "internal_error")
    assert "KeyError: 'private'" in caplog.text


def test_a_resource_that_no_masker_built_is_not_sent(system, monkeypatch):
    one_of_everything(system)
    page = system.admin.read("/workflows")
    unchecked = Page[Workflow].model_validate(page)
    monkeypatch.setattr(views, "list_workflows", lambda *given, **named: unchecked)

    assert page["items"]
    assert system.admin.get("/workflows").status_code == 500
