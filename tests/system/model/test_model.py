"""The model-based test. For a longer run, with other seeds:

HITL_MODEL_RUNS=1000 scripts/test tests/system/model --hypothesis-seed=7
"""

import os
from collections import Counter

from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.system.model.machine import Machine

LONG_RUNS = int(os.environ.get("HITL_MODEL_RUNS", 0))
WORTH_REACHING = {
    "approval.approved",
    "budget.drawn",
    "budget.returned",
    "budget.revoked",
    "call.retried",
    "call.succeeded",
    "call.unknown",
    "resolution.answered",
    "workflow.completed",
}


def test_the_invariants_hold_whatever_happens_in_whatever_order(_hitl_databases, tmp_path):
    seen = Counter()
    run_state_machine_as_test(
        lambda: Machine(_hitl_databases, tmp_path, seen),
        settings=settings(
            max_examples=LONG_RUNS or 20,
            stateful_step_count=40,
            derandomize=not LONG_RUNS,
            database=None,
            deadline=None,
            # Shrinking takes minutes, which CI does not have.
            phases=[Phase.generate, Phase.shrink] if LONG_RUNS else [Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    print(dict(sorted(seen.items())))
    assert seen.keys() >= WORTH_REACHING
