import subprocess
import sys
from pathlib import Path

from tests.system.chaos.faults import DECK


def test_a_short_run_meets_every_kind_of_fault_and_is_clean():
    command = [sys.executable, "-m", "tests.system.chaos", "--workflows=80", "--seed=1"]
    done = subprocess.run(
        [*command, "--fault-every=1.5"],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=400,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    for action, target in DECK:
        assert f"{target}: {action.__name__.replace('_', ' ')}\n" in done.stdout
    assert " 0  effects in the ledger" not in done.stdout
    assert " 0  Slack clicks" not in done.stdout
    assert " 0  budgets granted" not in done.stdout
