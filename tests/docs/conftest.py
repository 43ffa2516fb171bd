import sys
from types import ModuleType

import pytest


@pytest.fixture
def run_example(hitl, tmp_path, monkeypatch):
    """Saves `agent.py` and `policy.toml` as a reader would, and runs each test in `tests`."""
    monkeypatch.chdir(tmp_path)

    def run(agent, policy, tests):
        (tmp_path / "policy.toml").write_text(policy)
        monkeypatch.setitem(sys.modules, "agent", ModuleType("agent"))
        exec(agent, vars(sys.modules["agent"]))
        exec(tests, names := {})
        ran = [test(hitl) for name, test in names.items() if name.startswith("test_")]
        return len(ran)

    return run
