"""An approval is for the target on which it was asked, and survives a restart."""

import functools
import json
import logging
import os
import runpy
import sqlite3
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import flask
import httpx2
import pytest
import redis
import sqlalchemy as sa
from pydantic import BaseModel, SecretStr
from sqlalchemy.orm import Session

from hitl import Preview
from hitl.client import (
    AlreadyRan,
    Client,
    Pending,
    Refused,
    _gate,
    _targets,
    _transport,
    errors,
    gated,
)
from tests.client.test_gated import pending_of

DATABASE, MODE = "staging", "test"


class Db:
    def __init__(self, name):
        self.name, self.log, self.count = name, [], 0

    def drop(self, table):
        self.log.append({"table": table})
        self.count += 1
        return self.name

    truncate = gated(drop, name="truncate")


def drop(db, table):
    return db


def closure(db):
    return lambda table: db


def target_of(thing):
    target = _targets.of_code(None, thing)
    return target.line, target.digest


class Holder:
    def __init__(self, it):
        self.it = it


@pytest.mark.parametrize("workflow_id", [None, "ticket-7"])
@pytest.mark.parametrize(
    "make",
    [lambda name: Db(name).drop, closure, lambda name: functools.partial(drop, name)],
    ids=["bound method", "closure", "partial"],
)
def test_an_approval_for_staging_is_not_spent_on_production(gate, make, workflow_id):
    def on(name):
        return gated(make(name), name="truncate", workflow_id=workflow_id)

    asked = pending_of(on("staging"), "users")
    assert "=staging" in gate.pending()[0]["target"]
    gate.api_decide(asked.approval_id)

    assert pending_of(on("production"), "users").call_id != asked.call_id
    with pytest.raises(errors.WrongTarget, match="staging"):
        on("production").resume(asked.call_id)
    assert on("staging")("users") == "staging"


def test_a_method_is_bound_to_its_object_as_it_now_points(gate):
    db = Db("staging")
    asked = pending_of(db.truncate, "users")
    assert gate.pending()[0]["target"] == "Db(name=staging)"
    gate.api_decide(asked.approval_id)

    pending_of(Db("production").truncate, "users")
    db.name = "production"
    pending_of(db.truncate, "users")
    with pytest.raises(errors.WrongTarget):
        db.truncate.resume(asked.call_id, on=db)
    assert Db.truncate.resume(asked.call_id, on=Db("staging")).value == "staging"


def test_an_objects_own_runs_do_not_void_its_approvals(gate):
    db = Db("staging")
    for table in ("users", "orders"):
        gate.api_decide(pending_of(db.truncate, table).approval_id)

    assert [db.truncate("users"), db.truncate("orders")] == ["staging"] * 2


def test_a_plain_function_is_bound_to_the_places_that_it_names(gate, monkeypatch):
    @gated
    def wipe():
        return DATABASE, os.environ["SHOP_REGION"]

    monkeypatch.setenv("SHOP_REGION", "eu")
    gate.api_decide(pending_of(wipe).approval_id)

    for change in (
        lambda patch: patch.setenv("SHOP_REGION", "us"),
        lambda patch: patch.setitem(globals(), "DATABASE", "production"),
    ):
        with monkeypatch.context() as patch:
            change(patch)
            pending_of(wipe)
    assert wipe() == ("staging", "eu")


def test_two_functions_with_one_tool_name_do_not_share_an_approval(gate):
    def archive(table): ...
    def erase(table): ...

    harmless, harmful = (
        gated(each, name="tidy", workflow_id="ticket-7") for each in (archive, erase)
    )
    asked = pending_of(harmless, "users")
    gate.api_decide(asked.approval_id)

    assert pending_of(harmful, "users").call_id != asked.call_id
    with pytest.raises(errors.WrongTarget, match="`target_digest` differs"):
        harmful.resume(asked.call_id)
    harmless("users")


def test_a_function_is_known_by_its_file_whether_that_is_run_or_imported(tmp_path):
    def name_in(file, run_name):
        path = tmp_path / "shop" / file
        path.write_text("def wipe(): ...")
        return _targets.of_code(runpy.run_path(str(path), run_name=run_name)["wipe"]).details[0]

    (tmp_path / "shop").mkdir()

    assert name_in("__init__.py", "shop") == "shop.wipe"
    assert name_in("test.py", "__main__") == name_in("test.py", "shop.test") == "shop.test.wipe"
    assert name_in("live.py", "__main__") == "shop.live.wipe"


def test_a_given_target_replaces_the_detected_one(gate):
    truncate = Db.truncate.using(target=lambda db: f"The {db.name} database")
    first, second = Db("staging"), Db("staging")
    second.session = "another"

    asked = pending_of(truncate, first, "users")
    assert gate.pending()[0]["target"] == "The staging database"
    gate.api_decide(asked.approval_id)

    pending_of(truncate, Db("production"), "users")
    assert truncate(second, "users") == "staging"
    for wrong in ("", "two\nlines", "x" * 301, 7):
        with pytest.raises(errors.ConfigError, match="one line of text"):
            Db.truncate.using(target=wrong)


def test_one_tool_use_id_runs_once_on_however_many_targets_it_was_approved(gate):
    truncate = Db.truncate.using(tool_use_id="u-1")
    staging, production = Db("staging"), Db("production")
    asked = [pending_of(truncate, each, "users") for each in (staging, production)]
    for each in asked:
        gate.api_decide(each.approval_id)

    assert truncate(staging, "users") == "staging"
    with pytest.raises(AlreadyRan):
        truncate(production, "users")
    with pytest.raises(Refused, match="has run on another target"):
        truncate.resume(asked[1].call_id, on=production)
    assert production.log == []


def test_a_rejection_applies_only_to_its_own_target(gate):
    gate.api_decide(pending_of(Db("production").truncate, "users").approval_id, "REJECTED")

    with pytest.raises(Refused):
        Db("production").truncate("users")
    with pytest.raises(Pending):
        Db("staging").truncate("users")


class Settings(BaseModel):
    key: SecretStr


@dataclass(slots=True)
class Slotted:
    which: str


@pytest.mark.parametrize(
    "make",
    [
        lambda name: {"deep": [{"er": name}]},
        lambda name: {name, "both"},
        lambda name: {(name, 5432)},
        len,
        Slotted,
        closure,
        lambda name: Settings(key=name),
        lambda name: sqlite3.connect(f"{name}.db"),
        lambda name: sa.create_engine(f"postgresql+psycopg2://db.example.com/{name}"),
        lambda name: Session(sa.create_engine(f"sqlite:///{name}.db")),
        lambda name: redis.Redis(f"{name}.example.com"),
        lambda name: httpx2.Client(base_url=f"https://{name}.example.com"),
        lambda name: httpx2.Client(headers={"Authorization": name}),
    ],
)
def test_what_an_object_holds_tells_it_apart(make):
    staging, again, production = (Holder(make(n)) for n in ("staging", "staging", "production"))

    assert target_of(staging) == target_of(again) != target_of(production)


def test_a_database_session_is_the_same_target_once_it_has_been_used():
    with Session(sa.create_engine("sqlite://")) as session:
        holder = Holder(session)
        unused = target_of(holder)
        session.execute(sa.text("SELECT 1"))

        assert target_of(holder) == target_of(Holder(session)) == unused


def test_a_function_may_name_an_unbound_proxy(gate):
    proxy = flask.g

    assert gated(lambda: proxy is flask.g, name="lookup_order")()


def test_locks_loggers_and_the_clock_do_not_count_and_an_unreadable_object_is_itself():
    def machinery():
        return Holder([threading.RLock(), logging.getLogger("shop"), time.time(), Db("a").drop])

    assert target_of(machinery()) == target_of(machinery())
    one, other = Holder(iter("ab")), Holder(iter("ab"))
    assert target_of(one) == target_of(one) != target_of(other)


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("DB", "staging", "DB=staging"),
        ("DATABASE_URL", "postgres://al:hunter2@db:5432/shop?a=hunter2", "postgres://db:5432/shop"),
        ("HOOK_URL", "https://example.com/hunter2", "HOOK_URL=https://example.com in"),
        ("DATABASE_URL", "postgres://al:12/hunter2@db/shop", None),
        ("DATABASE_URL", "postgres://db/shop?password=a@hunter2", None),
        ("DSN", "host=db password=hunter2", None),
        ("DB_PASSWORD", "hunter2", None),
        ("SECRET_NAME", "hunter2", None),
        ("ANYTHING", "hunter2", None),
    ],
)
def test_no_secret_is_shown(name, value, shown):
    def target(value):
        command = ["shop", "--password", "hunter2", "hunter2", "--key=hunter2"]
        return _targets.of_process(command, "/srv", {name: value})

    line = target(value).line
    assert "hunter2" not in line
    assert shown in line if shown else line == "shop in /srv"
    assert target(value).digest != target(value + "x").digest


PROGRAM = """
import json, sys, threading, time
from hitl.client import Pending, gated

class Db:
    def __init__(self, name):
        self.name, self.lock, self.opened = name, threading.Lock(), time.time()
        self.roles = {"read", "write", "own"}

    @gated
    def truncate(self, table):
        return self.name

try:
    print(json.dumps(Db("staging").truncate("users")))
except Pending as pending:
    print(json.dumps(pending.approval_id))
"""


def test_a_restarted_program_finds_its_approval(gate):
    def run():
        return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM]))

    gate.api_decide(run())

    assert run() == "staging"


def client_of(gate, caller):
    return Client(gate.url, gate.caller("agent", name=caller).token)


def test_a_new_token_keeps_its_callers_approvals(gate):
    old, new = (Db.truncate.using(client=client_of(gate, "billing")) for _ in range(2))
    gate.api_decide(pending_of(old, Db("staging"), "users").approval_id)

    assert new(Db("staging"), "users") == "staging"


def test_two_callers_may_make_the_same_call(gate):
    callers = [Db.truncate.using(client=client_of(gate, each)) for each in ("billing", "sales")]

    assert len({pending_of(each, Db("staging"), "users").call_id for each in callers}) == 2


def test_calls_that_an_older_client_left_are_resumed_with_their_state(gate):
    def left_behind():
        with Client() as client:
            asked = client.request("w", "truncate", {"table": "users"}, state={"ticket": 7})
        gate.api_decide(asked.approval_id)
        return asked.call_id

    plain = gated(lambda table: None, name="truncate")
    assert plain.resume(left_behind()).state == {"ticket": 7}

    call_id = left_behind()
    asked = pending_of(lambda: Db.truncate.resume(call_id, on=Db("staging")))
    gate.api_decide(asked.approval_id)
    assert Db.truncate.resume(call_id, on=Db("staging")).state == {"ticket": 7}


def test_a_function_with_no_state_shows_no_target(gate):
    pending_of(gated(drop), "staging", "users")

    assert gate.pending()[0]["target"] is None


class Crm:
    def __init__(self, customer=1):
        self.customer, self.closed, self.host = customer, [], "a"

    @gated
    def close(self, move_to=None):
        self.closed.append({"customer_id": self.customer})
        self.host = move_to or self.host
        return self.customer

    @gated
    def pay(self):
        self.closed.append("paid")
        raise TimeoutError


def test_a_changed_number_asks_again_and_says_why_once(gate, caplog):
    crm = Crm()
    gate.api_decide(pending_of(crm.close).approval_id)
    pending_of(Crm(3).close)
    crm.customer = 2

    for _ in range(2):
        pending_of(crm.close)

    (warning,) = (each.message for each in caplog.records if each.name == "hitl.client")
    assert "`customer` changed" in warning and "`target=`" in warning
    crm.customer = 1
    assert crm.close() == 1


def test_a_run_keeps_its_objects_other_approvals_unless_it_moves_the_object(gate):
    crm = Crm()
    for move_to in (None, "b", "c"):
        gate.api_decide(pending_of(crm.close, move_to).approval_id)

    assert crm.close(None) == crm.close("b") == 1
    pending_of(crm.close, "c")


def test_bookkeeping_voids_neither_an_approval_nor_a_rejection(gate):
    crm = Crm()
    gate.api_decide(pending_of(crm.close).approval_id)
    gate.api_decide(pending_of(crm.pay).approval_id, "REJECTED")

    vars(crm).update(last_message="Now?", turn_count=2, history=["Hi"], cache={"id": 1}, error="x")

    with pytest.raises(Refused):
        crm.pay()
    pending_of(Crm(2).pay)
    assert crm.close() == 1


@pytest.mark.parametrize(
    "make", [lambda name: {"cache": redis.Redis(name)}, lambda name: {"last_name": name}]
)
def test_what_only_sounds_like_bookkeeping_counts(make):
    assert target_of(Holder(make("a"))) != target_of(Holder(make("b")))


def test_a_changed_object_does_not_pay_again_while_the_outcome_is_unknown(gate):
    crm = Crm()
    gate.api_decide(pending_of(crm.pay).approval_id)
    with pytest.raises(TimeoutError):
        crm.pay()
    crm.trouble = "timeout"

    with pytest.raises(AlreadyRan, match="not known"):
        crm.pay()


def connect():
    return os.environ["SHOP_KEY"], MODE


class Store:
    def connection(self):
        return connect()

    def wipe(self):
        return self.connection()


@pytest.mark.parametrize("function", [lambda: connect(), Store().wipe])
def test_what_a_helper_in_the_same_module_reads_counts(gate, monkeypatch, function):
    wipe = gated(function, name="wipe")
    monkeypatch.setenv("SHOP_KEY", "k-1")
    gate.api_decide(pending_of(wipe).approval_id)

    for change in (
        lambda patch: patch.setenv("SHOP_KEY", "k-2"),
        lambda patch: patch.setitem(globals(), "MODE", "live"),
    ):
        with monkeypatch.context() as patch:
            change(patch)
            pending_of(wipe)
    assert wipe() == ("k-1", "test")


SCRIPT = """
import argparse, sys
import shop_settings
from shop_helpers import connect

args = argparse.Namespace(to="staging")

class Store:
    cache = "redis://staging.internal/0"
    def flush(self): return self.cache

def by_module(): return shop_settings.MODE
def by_helper(): return connect()
def by_option(): return args.to
def by_argument(): return sys.argv[1]
"""
HELPERS = "import os\nUSES = 0\ndef connect(): return os.environ['SHOP_URL'], USES\n"


@pytest.mark.parametrize(
    ("function", "change"),
    [
        ("by_module", "shop_settings.MODE = 'live'"),
        ("by_helper", "import os; os.environ['SHOP_URL'] = 'postgresql://production/shop'"),
        ("by_option", "args.to = 'production'"),
        ("by_argument", "sys.argv[1] = 'production'"),
        ("Store().flush", "Store.cache = 'redis://production.internal/0'"),
    ],
)
def test_the_usual_ways_to_choose_a_target_all_count(tmp_path, monkeypatch, function, change):
    (tmp_path / "shop_settings.py").write_text("MODE = 'test'")
    (tmp_path / "shop_helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script", "staging"])
    monkeypatch.setenv("SHOP_URL", "postgresql://staging/shop")
    exec(SCRIPT, script := {"__name__": "script"})

    def details():
        return repr(_targets.of_code(eval(function, script)).details)

    try:
        before = details()
        sys.modules["shop_helpers"].USES += 1
        assert details() == before
        exec(change, script)
        assert details() != before
    finally:
        del sys.modules["shop_settings"], sys.modules["shop_helpers"]


@pytest.mark.parametrize(
    ("kind", "values", "line"),
    [
        ("Payee", {"name": "Ana", "account_number": "41"}, "Payee"),
        ("Payee", {"account": "4111-1111-1111-1111", "account_name": "Ana"}, "Payee"),
        ("Account", {"name": "Ana", "region": "eu"}, "Account(region=eu)"),
        ("Db", {"name": "shop", "port": 5432}, "Db(name=shop, port=5432)"),
        ("Warehouse", {"name": "staging"}, "Warehouse(name=staging)"),
    ],
)
def test_the_line_shows_places_and_nothing_of_a_person(kind, values, line):
    assert target_of(type(kind, (), values)())[0] == line


@pytest.mark.parametrize(("name", "counts"), [("SSH_HOST", True), ("SSH_AUTH_SOCK", False)])
def test_only_the_session_variables_of_ssh_are_left_out(name, counts):
    one, other = (_targets.of_process(["shop"], "/srv", {name: each}) for each in "ab")

    assert (one != other) == counts


class Cluster:
    def __init__(self):
        self.url, self.token, self.hit_count, self.cache = "staging", "t-0", 0, {}

    def drop(self, table):
        return self.url


@pytest.fixture
def reviews(gate, monkeypatch):
    """A list of changes. Each wait takes the next, makes it, and approves what is pending."""
    changes, wait_while = [], _transport.wait_while

    def change_and_approve(*args):
        if changes:
            changes.pop(0)()
            gate.api_decide(gate.pending()[0]["approval_id"])
        else:
            monkeypatch.setattr(_transport.Deadline, "left", 0)
        return wait_while(*args)

    monkeypatch.setattr(_gate, "wait_while", change_and_approve)
    return changes


def statuses(gate):
    return [call["status"] for call in gate.calls()]


@pytest.mark.parametrize("given", [False, True], ids=["detected", "given"])
def test_a_target_that_changes_during_a_wait_does_not_spend_the_approval(
    style, gate, reviews, given
):
    db = Cluster()
    options = {"target": lambda: db.url} if given else {}
    drop = style.gated(name="drop", wait=30, **options)(lambda table: db.drop(table))
    reviews.append(lambda: setattr(db, "url", "production"))

    pending_of(drop, "users")

    assert statuses(gate) == ["READY", "WAITING"]
    assert "production" in gate.pending()[0]["target"]
    db.url = "staging"
    assert drop("users") == "staging"


@pytest.mark.parametrize("tool_use_id", [None, "u-1"])
def test_the_new_target_is_previewed_and_runs_once_approved(gate, reviews, tool_use_id):
    db, shown = Cluster(), []
    reviews.append(lambda: setattr(db, "url", "production"))
    reviews.append(lambda: shown.append(gate.pending()[0]["preview"]["summary"]))

    def preview(table):
        return Preview(f"Drop it on {db.url}", before={"url": db.url}, after={})

    assert gated(db.drop, wait=30, preview=preview, tool_use_id=tool_use_id)("users") == db.url

    assert shown == ["Drop it on production"]
    assert statuses(gate) == ["SKIPPED" if tool_use_id else "READY", "SUCCEEDED"]


def test_a_resume_whose_target_changes_during_its_wait_is_refused(style, gate, reviews):
    db = Cluster()
    drop = style.gated(name="drop")(lambda table: db.drop(table))
    asked = pending_of(drop, "users")
    reviews.append(lambda: setattr(db, "url", "production"))

    with pytest.raises(errors.WrongTarget):
        drop.using(wait=30).resume(asked.call_id)

    assert statuses(gate) == ["READY"]


def test_bookkeeping_during_a_wait_and_a_previews_own_changes_do_not_ask_again(gate, reviews):
    db = Cluster()
    reviews.append(lambda: vars(db).update(hit_count=7, cache={"a": 1}, last_token="t-1"))

    def preview(table):
        db.rows = getattr(db, "rows", 0) + 1
        return Preview("Drop it")

    assert gated(db.drop, wait=30, preview=preview)("users") == "staging"
    assert statuses(gate) == ["SUCCEEDED"]


def test_a_new_token_asks_once_more_since_it_may_be_another_accounts(gate, reviews, caplog):
    db = Cluster()
    reviews += [lambda: setattr(db, "token", "t-1"), lambda: None]

    assert gated(db.drop, wait=30)("users") == "staging"

    assert statuses(gate) == ["READY", "SUCCEEDED"]
    assert "`token` changed" in caplog.text


def test_a_target_that_changes_during_every_wait_is_asked_about_only_twice(gate, reviews):
    db = Cluster()
    reviews += [lambda: setattr(db, "token", db.token + "0")] * 5

    with pytest.raises(errors.WrongTarget, match="`target=`"):
        gated(db.drop, wait=30)("users")

    assert statuses(gate) == ["READY", "READY"]
