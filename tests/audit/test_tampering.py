"""Each is done as the database's superuser, to the trail that `Trail.fill` describes."""

import pytest

from hitl import audit
from hitl.store.tables import WorkflowRow
from tests.audit.trail import OTHER_KEY, OTHER_SECRET, fault, forged

EVENTS, SEALS, VALUES = "hitl.audit_events", "hitl.audit_seals", "hitl.audit_values"
OF_SIX = f"digest = (SELECT values_digest FROM {EVENTS} WHERE seq = 6)"
RENUMBER = f"ALTER TABLE {EVENTS} ALTER seq DROP IDENTITY, DROP CONSTRAINT audit_events_pkey"

TAMPERINGS = {
    "alter two": ([f"UPDATE {EVENTS} SET actor = 'ben' WHERE seq IN (6, 11)"], "altered", 6),
    "alter values": ([f"UPDATE {VALUES} SET content = '{{}}' WHERE {OF_SIX}"], "altered", 6),
    "erase values": ([f"DELETE FROM {VALUES} WHERE {OF_SIX}"], "altered", 6),
    "remove": ([f"DELETE FROM {EVENTS} WHERE seq = 6"], "removed", 6),
    "remove the first": ([f"DELETE FROM {EVENTS} WHERE seq = 1"], "removed", 1),
    "remove the last": ([f"DELETE FROM {EVENTS} WHERE seq = 13"], "removed", 13),
    "insert in a gap": ([forged(7)], "inserted", 7),
    "insert at the start": ([forged(-1)], "inserted", -1),
    "insert a twin": ([RENUMBER, forged(6)], None, 6),
    "reorder": (
        [RENUMBER, f"UPDATE {EVENTS} SET seq = 14 - seq WHERE seq IN (6, 8)"],
        "altered",
        6,
    ),
    "backdate a seal": ([f"UPDATE {SEALS} SET at = '2001' WHERE number = 2"], "signature", 5),
    "remove an event from its seal too": (
        [
            f"DELETE FROM {EVENTS} WHERE seq = 6",
            f"UPDATE {SEALS} SET events = (events::jsonb - 1)::json WHERE number = 2",
        ],
        "signature",
        5,
    ),
    "remove a seal": ([f"DELETE FROM {SEALS} WHERE number = 2"], "seal", None),
    "remove the first seal with its events": (
        [f"DELETE FROM {SEALS} WHERE number = 1", f"DELETE FROM {EVENTS} WHERE seq < 5"],
        "seal",
        None,
    ),
}


@pytest.mark.parametrize(("statements", "kind", "seq"), TAMPERINGS.values(), ids=TAMPERINGS)
def test_the_first_change_is_named_in_the_database_and_its_export(trail, statements, kind, seq):
    trail.fill().sql(*statements)

    for report in trail.verify(), trail.verify_file(trail.export()):
        assert not report["ok"]
        # Which of two events with one seq is the true one depends on the order they are read in.
        assert fault(report) in [
            (each, seq) for each in ([kind] if kind else ["altered", "inserted"])
        ]


def test_every_column_of_an_event_is_covered(trail, cli):
    assert "OK    12 events intact, in 3 seals." in trail.fill().cli("audit", "verify")
    changes = {
        "at": "at + interval '1 microsecond'",
        "via": "'SLACK'",
        "data": """'{"reason": "Fine!"}'""",
        "values_digest": "NULL",
        "salt": "gen_random_uuid()",
    }
    listed = "SELECT column_name FROM information_schema.columns WHERE table_name = 'audit_events'"
    columns = {name for (name,) in trail.sql(listed)} - {"seq"}
    assert len(columns) == 13
    trail.sql(f"CREATE TABLE kept AS SELECT * FROM {EVENTS}")

    for name in columns:
        trail.sql(f"UPDATE {EVENTS} SET {name} = {changes.get(name, repr('x'))} WHERE seq = 6")
        assert cli.refusal("audit", "verify") == "Event 6 was altered.", name
        trail.sql(f"UPDATE {EVENTS} e SET {name} = k.{name} FROM kept k WHERE k.seq = e.seq")

    assert trail.verify()["ok"]


def test_what_is_malformed_is_named_too(trail, cli):
    trail.fill().sql(f"UPDATE {SEALS} SET events = '[]' WHERE number = 2")
    assert cli.refusal("audit", "verify") == "Seal 2 was altered: it is malformed."

    trail.sql(f"ALTER TABLE {EVENTS} ALTER salt DROP NOT NULL")
    trail.sql(f"UPDATE {EVENTS} SET salt = NULL WHERE seq = 2")
    assert fault(trail.verify()) == ("altered", 2)
    assert "malformed" in cli.refusal("audit", "export")


def test_a_trail_sealed_again_with_another_key_is_not_trusted(trail):
    trail.fill().sql(
        f"UPDATE {EVENTS} SET actor = 'ben' WHERE seq = 6", f"DELETE FROM {SEALS} WHERE number > 1"
    )
    trail.seal(OTHER_SECRET)
    assert trail.sql(f"SELECT key FROM {SEALS} WHERE number = 2") == [(OTHER_KEY,)]

    for report in trail.verify(), trail.verify_file(trail.export()):
        assert fault(report) == ("untrusted", 5)


def test_a_seal_from_another_history_does_not_fit(trail):
    trail.fill().sql(f"CREATE TABLE kept AS SELECT * FROM {SEALS} WHERE number = 3")
    trail.sql(f"DELETE FROM {SEALS} WHERE number > 1", f"DELETE FROM {EVENTS} WHERE seq > 8")
    trail.seal()
    trail.sql(f"INSERT INTO {SEALS} SELECT * FROM kept")

    assert fault(trail.verify()) == ("seal", 10)


def test_an_unsealed_tail_passes_and_is_counted(trail, cli):
    trail.fill().add(2)

    assert "2 events at the end" in cli("audit", "verify")
    assert trail.verify_file(trail.export())["unsealed"] == 2


def test_a_head_that_was_written_down_shows_a_cut_tail(trail):
    head = trail.fill().verify()["head"]
    trail.add()
    trail.seal()
    assert trail.verify("--expect", f" {head.upper()} ")["ok"]

    trail.sql(f"DELETE FROM {SEALS} WHERE number > 2", f"DELETE FROM {EVENTS} WHERE seq > 9")

    assert trail.verify()["ok"]
    assert not trail.verify("--expect", head)["ok"]
    assert not trail.verify_file(trail.export(), "--expect", head)["ok"]


def claim_a_purge(trail):
    """Event 1 has values, and event 2 says that its workflow was purged."""
    workflow = WorkflowRow(tenant="default", workflow_id="w", trace_id="a" * 32, secrets=[])
    with trail.database.transaction() as tx:
        audit.record(tx, audit.Event.CALL_REQUESTED, audit.SYSTEM, workflow, params={"cents": 900})
        audit.record(tx, audit.Event.WORKFLOW_PURGED, audit.SYSTEM, workflow)
    trail.seal()


def test_a_purge_does_not_excuse_values_that_were_changed_and_lost_their_salt(trail):
    claim_a_purge(trail)
    trail.sql(
        f"ALTER TABLE {VALUES} ALTER salt DROP NOT NULL",
        f"""UPDATE {VALUES} SET salt = NULL, content = '{{"params": {{"cents": 5}}}}'""",
    )

    assert fault(trail.verify()) == ("altered", 1)
    assert fault(trail.verify_file(trail.export())) == ("altered", 1)


def test_an_erasure_is_counted_with_the_way_to_check_its_purge(trail, cli):
    claim_a_purge(trail)
    assert "erased" not in cli("audit", "verify")
    trail.sql(f"DELETE FROM {VALUES}")

    said = cli("audit", "verify")

    assert "the values of 1 event, which cannot be checked" in said
    command = said.split("`")[1].split()
    assert '"workflow.purged","hitl"' in cli(*command[1:])


@pytest.mark.parametrize(("number", "last_seq", "first"), [(3, 10**9, 10), (2, 8, 5)])
def test_a_seals_last_seq_must_be_that_of_its_last_event(trail, number, last_seq, first):
    trail.fill().sql(f"UPDATE {SEALS} SET last_seq = {last_seq} WHERE number = {number}")

    assert fault(trail.verify()) == ("seal", first)


def test_a_mistyped_option_is_no_sign_of_tampering(trail, cli):
    assert "all 64 characters" in cli.refusal("audit", "verify", "--expect", "99094bd0")
    assert "No such file" in cli.refusal("audit", "verify", "--key", "nokeys.txt")
