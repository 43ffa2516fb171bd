from tests.support.cluster_steps import paused, pay_then_finish
from tests.support.waiting import wait_until


def test_real_processes_record_a_change_once_and_refuse_a_cut_off_or_misspelt_file(cluster, claude):
    claude.respond = pay_then_finish
    path = cluster.folder / "policy.toml"
    whole = path.read_text().replace("ben@", "eve@")
    cluster.start_all()

    def reported(column):
        rows = cluster.sql(f"SELECT {column} FROM hitl.heartbeats")
        return [value for (value,) in rows] if len(rows) == 5 else []

    (first,) = set(wait_until(lambda: reported("policy_digest")))
    path.write_text(whole)
    wait_until(lambda: first not in reported("policy_digest"))
    # No pool has had a job yet, so only the worker's main process has seen the version in force.
    path.write_text(whole.partition("[[rules]]")[0])
    wait_until(lambda: all(reported("policy_problems")))

    _, approval_id = paused(cluster)
    assert cluster.decide(approval_id, approver="eve@example.com").status_code == 200
    assert "may have been cut off" in cluster.logs()

    path.write_text(whole.replace('tool = "pay"', 'tool = "Pay"'))
    wait_until(lambda: str(reported("policy_problems")).count("did you mean") == 5)
    ((data,),) = cluster.sql("SELECT data FROM hitl.audit_events WHERE event = 'policy.changed'")
    assert data["loosened"] == ["Adds eve@example.com to members in group `support`."]
