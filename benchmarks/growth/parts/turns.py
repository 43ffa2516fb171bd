"""What a long conversation stores, against one a tenth as long.

The engine takes each through every turn, up to its approval. Tables grow by whole pages, so there
are ten times as many short ones, and both kinds suffer the same rounding.
"""

from benchmarks.growth import storage
from benchmarks.growth.deployment import deployed
from benchmarks.growth.figures import ratio

MOST_TIMES = 12

_LONG_ONES = 3


def measure(turns, show):
    with deployed() as deployment:
        deployment.originals(1, turns=2)  # Each table's first pages are not theirs.

        def kb_each(number, turns):
            show(f"taking {number} workflows through {turns} turns")
            packed = "SELECT sum(length(packed)) FROM hitl.messages"
            tables, messages = storage.stored(deployment), deployment.value(packed)
            deployment.originals(number, turns=turns)
            grown = storage.kb_each(tables, storage.stored(deployment), number)
            return (deployment.value(packed) - messages) / number / 1000, grown["All tables"]

        short, long = kb_each(10 * _LONG_ONES, turns // 10), kb_each(_LONG_ONES, turns)
    for name, *both in zip(("Its messages", "All its rows and indexes"), short, long, strict=True):
        yield ratio(f"{name}, {turns // 10} → {turns} turns", *both, "KB", MOST_TIMES)
