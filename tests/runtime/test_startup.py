import time
from types import SimpleNamespace

from hitl.policy import parse_policy, reloader
from hitl.runtime.startup import open_engine
from hitl.settings import Settings

WHOLE = """
[groups.support]
members = ["ana@example.com"]
[tools]
drop_table = "low"
[[rules]]
name = "never"
tool = "drop_table"
action = "deny"
"""


def test_a_service_does_not_start_with_half_of_a_policy(database_url, tmp_path, monkeypatch):
    path = tmp_path / "policy.toml"
    path.write_text(WHOLE.partition("[[rules]]")[0])

    def finish_writing(seconds):
        path.write_text(WHOLE)
        clock.time = lambda: time.time() + 10

    clock = SimpleNamespace(
        time=lambda: path.stat().st_mtime, monotonic=lambda: 0.0, sleep=finish_writing
    )
    monkeypatch.setattr(reloader, "time", clock)

    engine = open_engine(Settings(database_url=database_url, hitl_policy=path))

    assert engine.policies.for_tenant("default").digest == parse_policy(WHOLE).digest
