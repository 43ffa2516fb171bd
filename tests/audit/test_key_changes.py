"""HITL_SECRET_KEY is replaced while it stands in for the audit key."""

from pathlib import Path

import pytest
from redis import Redis

from hitl.audit import key_rotation
from hitl.audit.keys import Signer
from hitl.cli.dev.credentials import persist_audit_key
from hitl.maintenance.seal_audit import make_seal_task
from hitl.runtime.broker import Broker
from hitl.settings import Settings
from tests.audit.trail import KEY, OTHER_KEY, OTHER_SECRET, SECRET, fault

THIRD_SECRET, STRANGERS_SECRET = "third" * 8, "stranger" * 8


@pytest.fixture
def flush(redis_url):
    with Redis.from_url(redis_url) as client:
        client.flushall()
        yield client.flushall


@pytest.fixture
def start_beat(trail, cli, redis_url, flush):
    """Starts beat's sealing with this secret, which the commands get too, and takes one turn."""

    def start(secret, setting="HITL_SECRET_KEY", url=redis_url):
        cli.env |= {"HITL_AUDIT_KEY": None, setting: secret}
        turn = make_seal_task(trail.database, Settings(**{setting.lower(): secret}), Broker(url))
        turn()
        return turn

    trail.add(3)
    start(SECRET)
    return start


def rewrite(trail, secret=STRANGERS_SECRET):
    trail.sql(
        "DELETE FROM hitl.audit_seals",
        "UPDATE hitl.audit_events SET actor = 'eve@example.com' WHERE seq = 2",
    )
    trail.seal(secret)


def test_the_trail_and_its_exports_verify_after_each_change(trail, cli, start_beat, flush):
    old_export = trail.export().rename("old.jsonl")
    for secret in (OTHER_SECRET, OTHER_SECRET, THIRD_SECRET):
        turn = start_beat(secret)
        flush()
        turn()
        assert trail.verify()["unsealed"] == 0

    assert trail.verify()["keys"] == [KEY, OTHER_KEY, Signer(THIRD_SECRET).key]
    assert trail.verify(old_export)["sealed"] == 3
    assert f"{KEY}, replaced at 20" in cli("audit", "verify")
    assert len(trail.exported("--event", "audit.key_changed")) == 2
    assert trail.sql("SELECT title FROM hitl.alerts") == [("The audit trail has a new key",)]
    Path("keys.txt").write_text(cli("audit", "key"))
    assert trail.verify(trail.export(), "--key", "keys.txt", DATABASE_URL=None)["ok"]

    trail.sql("UPDATE hitl.audit_events SET actor = 'eve@example.com' WHERE seq = 2")
    assert fault(trail.verify()) == ("altered", 2)


@pytest.mark.parametrize("redis_forgets", [False, True])
@pytest.mark.parametrize("secret", [SECRET, OTHER_SECRET], ids=["restart", "change"])
def test_a_rewritten_trail_is_still_reported(trail, start_beat, flush, secret, redis_forgets):
    rewrite(trail)
    if redis_forgets:
        flush()
    trail.add()
    start_beat(secret)
    assert fault(trail.verify()) == ("untrusted", 1)


def test_the_former_secret_cannot_rewrite_what_it_sealed(trail, start_beat):
    start_beat(OTHER_SECRET)
    rewrite(trail, SECRET)
    assert fault(trail.verify()) == ("seal", None)


def test_a_key_that_redis_has_lost_is_given_by_hand(trail, cli, start_beat, flush):
    flush()
    start_beat(OTHER_SECRET)
    assert "`hitl audit key` prints it with the old secret" in cli.refusal("audit", "verify")
    former = cli.run("audit", "key", HITL_SECRET_KEY=SECRET).stdout
    assert trail.verify(HITL_AUDIT_PUBLIC_KEYS=former)["ok"]


def test_hitl_dev_remembers_the_key_between_runs(trail, start_beat, flush, redis_url):
    for secret in (SECRET, OTHER_SECRET):
        flush()
        with persist_audit_key(Broker(redis_url), Path("audit-key")):
            start_beat(secret)
    assert trail.verify()["keys"] == [KEY, OTHER_KEY]


def test_with_an_audit_key_only_the_settings_keys_are_trusted(trail, start_beat):
    start_beat(OTHER_SECRET, "HITL_AUDIT_KEY")
    assert trail.exported("--event", "audit.key_changed") == []
    assert fault(trail.verify()) == ("untrusted", 1)


def test_a_forged_change_of_key_counts_for_nothing(trail, start_beat):
    rewrite(trail)
    forger = Signer(STRANGERS_SECRET)
    strangers_key, forger.key = forger.key, KEY
    with trail.database.transaction() as tx:
        key_rotation.record_key_change(tx, forger, strangers_key)
    assert fault(trail.verify()) == ("untrusted", 1)


def test_sealing_goes_on_without_redis_and_the_change_is_recorded_later(trail, start_beat, dead):
    trail.add()
    start_beat(OTHER_SECRET, url=f"redis://{dead}")
    start_beat(OTHER_SECRET)
    report = trail.verify()
    assert (report["ok"], report["seals"]) == (True, 3)


def test_an_export_verifies_while_the_database_is_down(trail, start_beat, dead):
    assert trail.verify(trail.export(), DATABASE_URL=f"postgresql://hitl@{dead}/hitl")["ok"]


def test_the_former_secret_cannot_forge_later_events(trail, cli, start_beat):
    turn = start_beat(OTHER_SECRET)
    trail.add(3)
    turn()
    Path("keys.txt").write_text(cli("audit", "key"))
    trail.sql(
        "DELETE FROM hitl.audit_seals WHERE number > 1",
        "UPDATE hitl.audit_events SET actor = 'eve@example.com' WHERE seq = 6",
    )
    trail.seal(SECRET)

    assert fault(trail.verify()) == ("untrusted", 4)
    export = trail.export(HITL_SECRET_KEY=SECRET)
    assert fault(trail.verify(export, "--key", "keys.txt", DATABASE_URL=None)) == ("untrusted", 4)


def test_the_former_secret_cannot_vouch_for_another_key(trail, start_beat):
    start_beat(OTHER_SECRET)
    trail.add()
    trail.seal(STRANGERS_SECRET)
    with trail.database.transaction() as tx:
        key_rotation.record_key_change(tx, Signer(SECRET), Signer(STRANGERS_SECRET).key)
    assert fault(trail.verify())[0] == "untrusted"


def test_a_rolling_restart_is_no_rewrite(trail, start_beat):
    old, new = start_beat(SECRET), start_beat(OTHER_SECRET)
    for _ in range(3):
        trail.add()
        old()
        assert trail.verify()["ok"]
        new()
    report = trail.verify()
    assert (report["ok"], report["unsealed"]) == (True, 0)


def test_the_new_beat_takes_over_from_an_old_one_that_restarted(trail, cli, start_beat):
    new = start_beat(OTHER_SECRET)
    start_beat(SECRET)
    cli.env["HITL_SECRET_KEY"] = OTHER_SECRET
    trail.add()
    trail.sql(
        "UPDATE hitl.audit_events SET at = at - interval '1 minute'"
        " WHERE seq = (SELECT max(seq) FROM hitl.audit_events)"
    )
    new()
    report = trail.verify()
    assert (report["ok"], report["unsealed"]) == (True, 0)
