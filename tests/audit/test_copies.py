import json
from datetime import timedelta
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from hitl.audit import copies
from hitl.maintenance import copy_audit
from tests.audit.seaweed import pointing_boto3_at, seaweed
from tests.audit.trail import fault

CUT = "DELETE FROM hitl.audit_seals WHERE number = 3"
RETAIN = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}


@pytest.fixture
def folder(cli):
    (path := Path("copy")).mkdir()
    return path


def catches_a_changed_tail(trail, place):
    """Of a trail that is filled and copied."""
    report = trail.verify(HITL_AUDIT_COPY=str(place))
    assert (report["ok"], report["copied"]) == (True, 3)
    assert trail.verify_file(trail.export(), "--copy", place)["copied"] == 3

    # Beat cannot know that it is sealing these for the second time.
    trail.sql(CUT, "UPDATE hitl.audit_events SET actor = 'ben@example.com' WHERE seq = 12")
    trail.seal()
    assert trail.verify()["ok"]
    assert fault(trail.verify("--copy", place)) == ("altered", 12)
    assert fault(trail.verify_file(trail.export(), "--copy", place)) == ("altered", 12)

    # The false seal lands beside the true one, and people are told.
    trail.add()
    trail.seal()
    assert trail.copy_to(place) is None
    assert trail.sql("SELECT title FROM hitl.alerts") == [
        ("The audit trail differs from its copy",)
    ]
    assert fault(trail.verify("--copy", place)) == ("altered", 12)


def test_a_folder_shows_a_rewritten_tail(trail, folder):
    assert trail.fill().copy_to(folder) is None
    catches_a_changed_tail(trail, folder)


def test_a_folder_shows_a_truncated_tail(trail, folder, monkeypatch):
    trail.fill().copy_to(folder)
    earlier = trail.export().rename("earlier.jsonl")
    trail.add()
    trail.seal()
    trail.copy_to(folder)
    assert trail.verify_file(earlier, "--copy", folder)["ok"]

    trail.sql(CUT.replace("=", ">="), "DELETE FROM hitl.audit_events WHERE seq > 9")

    assert trail.verify()["ok"]
    assert fault(trail.verify("--copy", folder)) == ("removed", 10)
    monkeypatch.setattr("hitl.audit.verify._SKEW", timedelta(0))
    assert fault(trail.verify_file(trail.export(), "--copy", folder)) == ("removed", 10)


def test_a_batch_has_its_seal_and_events_but_nothing_that_a_purge_must_erase(trail, folder):
    trail.fill().copy_to(folder)

    seal, *events = map(json.loads, sorted(folder.glob("*/*"))[1].read_text().splitlines())

    assert [seq for seq, _ in seal["events"]] == [each["seq"] for each in events] == [5, 6, 8, 9]
    assert [each["data"] for each in events] == [{"reason": "Fine"}] * 4


def test_a_backlog_is_copied_in_turns_and_a_repeat_writes_nothing(trail, folder, monkeypatch):
    monkeypatch.setattr(copy_audit, "_SEALS_PER_JOB", 2)
    assert trail.fill().copy_to(folder).failures == 0
    written = {path: path.stat().st_ino for path in folder.glob("*/*")}
    assert len(written) == 2

    trail.sql("DELETE FROM hitl.audit_copies")  # As if the worker had died before its commit.
    trail.copy_to(folder)

    assert trail.copy_to(folder) is None
    assert trail.verify("--copy", folder)["copied"] == 3
    assert written == {path: path.stat().st_ino for path in written}


def test_a_missing_folder_is_not_created_and_its_job_fails_visibly(trail, system, cli):
    trail.fill()
    while not (job := trail.copy_to("unmounted")).failed_at:
        trail.sql("UPDATE hitl.jobs SET due_at = hitl.now()")

    assert "Create or mount it" in job.error
    assert trail.sql("SELECT title FROM hitl.alerts") == [("A copy_seals job keeps failing",)]
    assert "Create or mount it" in cli.refusal("audit", "verify", "--copy", "unmounted")


def test_s3_that_is_down_postpones_the_copy(trail, dead):
    with pointing_boto3_at(dead):
        job = trail.fill().copy_to("s3://locked")
    assert (job.delays, job.failures) == (1, 0)
    assert "did not answer" in job.error


@pytest.mark.slow
def test_s3_with_object_lock(trail, cli, tmp_path):
    (home := tmp_path / "s3").mkdir()
    with seaweed(home, "locked") as s3:
        trail.fill()
        s3.create_bucket(Bucket="plain")
        s3.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
        place = "s3://locked/hitl/"
        for unfit, why in ("s3://plain", "has no lock"), (place, "retains nothing"):
            assert why in trail.copy_to(unfit).error
            trail.sql("DELETE FROM hitl.jobs")
        assert "refused" in cli.refusal("audit", "verify", "--copy", "s3://missing")
        lock = {"ObjectLockEnabled": "Enabled", "Rule": RETAIN}
        s3.put_object_lock_configuration(Bucket="locked", ObjectLockConfiguration=lock)

        assert trail.copy_to(place) is None

        # Whoever has the bucket's keys can bury a batch, but cannot remove it.
        third = {"Bucket": "locked", "Key": f"hitl/{[*copies.open_copy(place).names()][2]}"}
        with pytest.raises(ClientError, match="AccessDenied"):
            s3.delete_object(**third, VersionId=s3.head_object(**third)["VersionId"])
        s3.put_object(**third, Body=b"{}")
        s3.delete_object(**third)
        catches_a_changed_tail(trail, place)


@pytest.mark.parametrize("cursor", [10**9, 5, -(10**9)])
def test_a_false_cursor_alerts_and_copying_goes_on_from_what_is_there(trail, folder, cursor):
    trail.fill().copy_to(folder)
    for _ in range(3):
        trail.add()
        trail.seal()
    trail.sql(f"UPDATE hitl.audit_copies SET number = {cursor}")

    assert trail.copy_to(folder) is None

    assert trail.verify("--copy", folder)["copied"] == 6
    assert trail.sql("SELECT number FROM hitl.audit_copies") == [(6,)]
    ((detail,),) = trail.sql("SELECT detail FROM hitl.alerts")
    assert f"up to seal {cursor}" in detail


def test_verify_fails_on_old_seals_that_the_copy_lacks(trail, folder, cli, monkeypatch):
    trail.fill().copy_to(folder)
    for _ in range(2):
        trail.add()
        trail.seal()
    assert "WARN" not in cli("audit", "verify", "--copy", folder)

    monkeypatch.setattr("hitl.audit.verify.MAX_SEAL_DELAY", timedelta(0))

    export = folder.parent / "trail.jsonl"
    export.write_text(cli("audit", "export"))
    for source in ([], [export]):
        done = cli.run("audit", "verify", *source, "--copy", folder, "--json")
        assert (done.exit_code, json.loads(done.stdout)["uncopied"]) == (1, 2)
        assert "lacks 2 seals made over an hour ago, the first being seal 4." in done.stderr
    assert trail.verify()["uncopied"] == 0
