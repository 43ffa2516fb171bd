from datetime import timedelta

import pytest
import sqlalchemy as sa

from hitl.audit import SYSTEM
from hitl.errors import InvalidInput, NotFound
from hitl.identity import tokens
from hitl.store.tables import Row
from tests.support.api import BODIES, PREFIX, ROLES, refused


def test_every_route_needs_a_valid_token(site):
    ids, token = site.one_of_everything(), site.admin.token
    client = site.app.test_client()

    for name, method, path in site.routes():
        for header in (None, "Bearer", f"Bearer {token[:-1]}", f"Basic {token}", token):
            answer = client.open(
                PREFIX + path.format(**ids),
                method=method,
                json=BODIES.get(name),
                headers={"Authorization": header} if header else {},
            )
            refused(answer, 401, "unauthenticated")
            assert answer.headers["WWW-Authenticate"] == "Bearer"


def test_every_route_takes_its_own_role_and_no_other(site):
    ids = site.one_of_everything()

    for role, caller in {"agent": site.agent, "reviewer": site.ana, "admin": site.admin}.items():
        for name, method, path in site.routes():
            answer = caller.request(method, path.format(**ids), BODIES.get(name))

            needed = (ROLES[name] if method != "GET" else ROLES.get(name, role)).split()
            if role == "reviewer" and name == "list_audit_events":  # Ana is no policy admin.
                refused(answer, 403, "wrong_role")
            elif role == "reviewer" and role in needed and "{workflow_id}" in path:
                refused(answer, 404, "not_found")
            elif role in needed:
                assert answer.status_code in (200, 202, 409), (name, answer.text)
            else:
                assert f"--role {needed[0]}" in refused(answer, 403, "wrong_role")


def test_the_scheme_may_be_in_any_case_and_spaces_are_forgiven(site):
    header = {"Authorization": f"bearer  {site.agent.token} "}

    assert site.agent.get("/workflows", headers=header).status_code == 200


def test_no_table_holds_a_tokens_secret(site, database):
    site.ana.decide(site.run("Refund 8000 cents"))

    with database.transaction() as tx:
        dump = repr([tx.execute(sa.select(table)).all() for table in Row.metadata.tables.values()])

    assert "ana@example.com" in dump
    for caller in (site.agent, site.ana, site.admin):
        assert caller.token.removeprefix("hitl_")[:12] not in dump


def test_a_token_expires_by_the_databases_clock(site):
    caller = site.caller("agent", lifetime=timedelta(days=90))

    site.harness.advance("89d")
    caller.read("/workflows")
    site.harness.advance("1d")

    assert "expired" in refused(caller.get("/workflows"), 401, "unauthenticated")
    site.agent.read("/workflows")


def test_a_token_is_revoked_at_once_by_its_id_or_its_secret(site, database):
    site.agent.read("/workflows")

    with database.transaction() as tx:
        tokens.revoke(tx, SYSTEM, site.agent.token)
        tokens.revoke(
            tx, SYSTEM, tokens.authenticate(site.engine.database, site.ana.token).token_id
        )
        with pytest.raises(NotFound):
            tokens.revoke(tx, SYSTEM, site.agent.token)

    for caller in (site.agent, site.ana):
        assert "revoked" in refused(caller.get("/workflows"), 401, "unauthenticated")
    names = [event["event"] for event in site.admin.read("/audit")["items"]]
    assert names == ["token.created"] * 3 + ["token.revoked"] * 2


def test_a_token_that_could_not_work_is_not_made(site):
    for options, fault in [
        ({"email": None}, "Add --email"),
        ({"email": "ana"}, "not an email address"),
        ({"email": "ana\0@example.com"}, "not an email address"),
        ({"tenant": "../acme"}, "cannot name a tenant"),
        ({"lifetime": timedelta.max}, "100 years at most"),
    ]:
        with pytest.raises(InvalidInput, match=fault):
            site.caller("reviewer", **options)
