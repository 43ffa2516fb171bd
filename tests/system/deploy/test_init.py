import stat
import subprocess

import pytest
from click.testing import CliRunner

from hitl.cli import main

NAMES = {"agent.py", "policy.toml", "test_agent.py", ".env", ".gitignore"}


@pytest.fixture(autouse=True)
def in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_it_writes_a_project_whose_secrets_are_private_and_says_what_is_next(folder):
    result = CliRunner().invoke(main, ["init"])
    assert result.exit_code == 0
    assert {path.name for path in folder.iterdir()} == NAMES
    assert stat.S_IMODE((folder / ".env").stat().st_mode) == 0o600
    assert "hitl dev" in result.output.partition("Next:")[2]


def test_it_overwrites_nothing_and_says_what_a_kept_file_needs(folder, tmp_path):
    (folder / ".env").write_text("MINE=1\n")
    (folder / "policy.toml").mkdir()
    (folder / "agent.py").symlink_to(tmp_path / "elsewhere.py")

    output = CliRunner().invoke(main, ["init"]).output

    assert (folder / ".env").read_text() == "MINE=1\n"
    assert not (tmp_path / "elsewhere.py").exists()
    assert {path.name for path in folder.iterdir()} == NAMES
    assert output.count("Already here") == 3
    assert "HITL_APP=agent:app" in output


def test_dev_sends_a_folder_with_no_policy_to_init_and_leaves_it_clean(folder, env):
    done = subprocess.run(["hitl", "dev"], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "`hitl init` writes one" in done.stderr
    assert list(folder.iterdir()) == []
