"""Arguments that pass through `@gated` unseen, and what else it tells the gate."""

from dataclasses import dataclass

import pytest
import sqlalchemy as sa
from flask import request
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from hitl import Preview
from hitl.client import Client, Pending, _gate, errors, gated
from hitl.errors import DefinitionError
from tests.support.apps.gate_only import POLICY


@dataclass
class Context:
    db: object
    request_id: str = "first"


def pending(function, *args, **kwargs):
    with pytest.raises(Pending) as raised:
        function(*args, **kwargs)
    return raised.value


def test_a_param_that_cannot_be_sent_is_named_with_the_fix():
    def typed(table: str, session: Session): ...
    def quoted(table: str, session: "NotImported"): ...  # noqa: F821
    def bare(table, session): ...

    for function in (typed, quoted):
        with pytest.raises(DefinitionError, match=r'`session`.*ignore=\["session"\]'):
            gated(function)
        assert gated(function, ignore=["session"]).__name__ == function.__name__
    with pytest.raises(errors.InvalidParams, match=r'`session`.*ignore=\["session"\]'):
        gated(bare)("users", Session())
    with pytest.raises(DefinitionError, match="did you mean 'session'"):
        gated(typed, ignore=["sesion"])


@pytest.mark.parametrize(
    "connect",
    [
        Session,
        lambda engine: engine.connect(),
        lambda engine: scoped_session(sessionmaker(engine)),
        lambda engine: Session(binds={sa.table("users"): engine}),
        lambda engine: Context(Context(Session(engine), str(id(engine)))),
    ],
)
def test_an_approval_for_one_database_is_not_spent_on_another(gate, connect):
    def session(name):
        return connect(sa.create_engine(f"sqlite:///{name}.db", poolclass=sa.NullPool))

    @gated(ignore=["db"])
    def truncate(db, table: str):
        return db

    asked = pending(truncate, session("staging"), "users")
    gate.api_decide(asked.approval_id)

    assert pending(truncate, session("production"), "users").call_id != asked.call_id
    with pytest.raises(errors.WrongTarget):
        truncate.resume(asked.call_id, db=session("production"))
    with pytest.raises(TypeError, match="`db` is ignored"):
        truncate.resume(asked.call_id)
    again = session("staging")
    assert truncate.resume(asked.call_id, db=again).value is again


def test_a_session_that_has_been_used_still_finds_its_approval(gate, style):
    @style.gated(ignore=["db"], preview=lambda db, n: Preview(f"{db.scalar(sa.select(n))} rows"))
    def delete(db: Session, n: int):
        return db.scalar(sa.select(n))

    with Session(sa.create_engine("sqlite:///staging.db")) as db:
        gate.api_decide(pending(delete, db, 7).approval_id, "EDITED", params={"n": 6})
        assert delete(n=7, db=db) == 6


def test_an_ignored_argument_is_never_sent_but_options_may_read_it(hosted):
    sent = []
    hosted.flask.before_request(lambda: sent.append(request.get_data(as_text=True)))

    @gated(
        ignore=["ctx"],
        client=Client(hosted.url, hosted.agent.token),
        agent="crm",
        workflow_id=lambda ctx: ctx.request_id,
        metadata=lambda: {"plan": "free"},
        request=lambda ctx: f"The {ctx.request_id} order" + " " * 2_000_000,
    )
    def drop(ctx: Context, table: str): ...

    asked = pending(drop, Context({"host": "db.internal", "password": "hunter2"}), "users")

    assert "users" in sent[0] and not any(w in str(sent) for w in ("ctx", "internal", "hunter2"))
    approval = hosted.agent.read(f"/approvals/{asked.approval_id}")
    assert [approval[name] for name in ("workflow_id", "agent", "metadata", "target")] == [
        *("first", "crm", {"plan": "free"}, None)
    ]
    assert approval["request"].startswith("The first order")


def test_a_tier_that_the_policy_overrides_is_explained_once(gate, caplog, monkeypatch):
    monkeypatch.setattr(_gate, "_tiers_checked", set())
    rule = '[[rules]]\nname = "always"\ntool = "lookup_*"'
    gate.change_policy(POLICY + rule)

    @gated(risk_tier="low")
    def ping(n: int): ...
    @gated(risk_tier="low")
    def lookup_order(n: int): ...

    for n in (1, 2):
        pending(ping, n)
        pending(lookup_order, n)

    (warning,) = [each.getMessage() for each in caplog.records if each.name == "hitl.client"]
    assert "makes it high" in warning and '"ping" = "low"` under [tools]' in warning


def test_a_preview_may_be_a_dict_and_a_wrong_one_is_named(gate):
    with Client() as client:
        asked = client.request("w", "drop", {}, preview={"summary": "x"})
        assert client.approval(asked.approval_id).preview["summary"] == "x"
        for wrong in ("x", {"sumary": "x"}, object()):
            with pytest.raises(errors.Invalid):
                client.request("w", "drop", {}, preview=wrong)


@pytest.mark.parametrize("value", ["a\ud83d\0", {"\udc80": ["\ud83d"]}, b"\xff", Context("\ud83d")])
def test_a_result_that_is_not_well_formed_is_recorded_and_returned(gate, value):
    assert gated(lambda: value, name="lookup_text", target="x")() is value
    (call,) = gate.calls()
    assert call["status"] == "SUCCEEDED" and call["result"]


@pytest.mark.parametrize("ticket", [4471, "#4471"])
def test_any_ticket_number_can_name_the_workflow(gate, ticket):
    def close(reason: str): ...

    asked = pending(gated(close, name="close", workflow_id=lambda: ticket), "Done")

    with Client() as client:
        assert client.call(asked.call_id).workflow_id.startswith("4471")


def test_an_options_function_that_wants_another_argument_is_named():
    def wipe(session, table: str): ...

    with pytest.raises(DefinitionError, match=r"`workflow_id`.*'sess'.*by name: session"):
        gated(wipe, ignore=["session"], workflow_id=lambda sess: "w")(None, "users")


def test_a_fault_that_only_the_model_is_told_of_is_logged(gate, caplog):
    def close(reason: str): ...

    told = gated(close, name="close", for_model=True, requested_by="ana")("Done")

    assert "requested_by" in told and "`close` was not run. requested_by" in caplog.text
