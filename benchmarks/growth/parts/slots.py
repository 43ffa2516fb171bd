"""Turns a second with a model that takes two seconds, as one worker's `model` slots double.

There are always more workflows than slots. Requests reach the model in waves, a slot each, so whole
waves are timed. The cores are the whole machine's: they also run PostgreSQL and the model's fake.
"""

from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.compare.sender import poll
from benchmarks.growth.deployment import deployed
from benchmarks.growth.figures import Figure

FEWEST = 4
LEAST_SHARE = 0.85
"""Of what proportion to the fewest slots would give."""
FULL_PERCENT = 80

_MODEL_SECONDS = 2
_TURNS = 3
_WORKFLOWS_A_SLOT = 2
_TIMED_WAVES = _TURNS * _WORKFLOWS_A_SLOT - 2  # Neither the first nor the last.


def measure(most, show):
    with deployed() as deployment:
        deployment.model_seconds = _MODEL_SECONDS
        slots, per_slot = FEWEST, None
        while slots <= most:
            show(f"{slots} slots")
            rate, busy = _turns_a_second(deployment, slots)
            per_slot = per_slot or rate / slots
            share = rate / slots / per_slot
            value = f"{rate:.1f} turns a second, {share:.0%} of proportion, cores {busy:.0f}% busy"
            if busy >= FULL_PERCENT:
                yield Figure(f"{slots} slots", value, "none: the cores are full")
                if slots <= 2 * FEWEST:
                    yield Figure("Doublings judged", "0: use an idle machine", "some", False)
                return
            target = (f"at least {LEAST_SHARE:.0%}", share >= LEAST_SHARE) if slots > FEWEST else ()
            yield Figure(f"{slots} slots", value, *target)
            slots *= 2


def _turns_a_second(deployment, slots):
    deployment.model.container.teardown()
    asked_at = deployment.asked_at
    asked_at.clear()
    with ThreadPoolExecutor(4) as senders:
        list(senders.map(deployment.start, [_TURNS] * slots * _WORKFLOWS_A_SLOT))
    deployment.model = deployment.cluster.worker("model", slots)
    first, last = slots, slots * (1 + _TIMED_WAVES)
    poll(lambda: len(asked_at) > first, "the second wave", 0.05)
    psutil.cpu_percent()
    poll(lambda: len(asked_at) > last, "the last wave", 0.05)
    busy = psutil.cpu_percent()
    deployment.settle()
    return (last - first) / (asked_at[last] - asked_at[first]), busy
