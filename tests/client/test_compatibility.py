"""Values that outlive a process. If one changes, calls that wait across an upgrade are lost."""

import pytest

from hitl.client import _gate, _targets
from hitl.integrations._adapter import tool_use_id

PROGRAM = """
from hitl.client import gated

REGION = "eu"

class Db:
    def __init__(self):
        self.url, self.token, self.rows = "postgresql://staging/shop", "t", [{"id": 1}]
        self.cache, self.log, self.last_url = "redis://staging/0", [1], "https://a"

    def drop(self): return REGION

def calling(inner):
    return lambda: inner()

def wipe(): return REGION
async def wipe_later(): return REGION
"""


@pytest.mark.parametrize(
    ("code", "digest"),
    [
        ("wipe", "b92a2e1aedb8100d"),
        ("Db().drop", "1db08ed0b7caf55a"),
        ("calling(gated(wipe))", "c3e136519f0e36ca"),
        ("calling(gated(wipe_later, for_model=True))", "435c95144126195c"),
    ],
)
def test_a_targets_digest_is_the_same_as_in_earlier_releases(code, digest):
    exec(PROGRAM, names := {"__name__": "shop"})

    assert _targets.of_code(eval(code, names)).digest[:16] == digest


def test_derived_ids_are_the_same_as_in_earlier_releases():
    assert _gate.as_workflow_id("#4471 é") == "4471-372b974064ae992d4b4a4c7320157670"
    assert tool_use_id("thread", ["m", {"b": 1, "a": "é"}]) == "8ec9115aeff9f0871f62afddbdce06e8"
