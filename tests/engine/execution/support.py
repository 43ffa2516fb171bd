import pytest

from hitl.errors import HitlError
from tests.support.apps.bank import SMALL, Mood


def refused(code):
    return pytest.raises(HitlError, check=lambda error: error.code == code)


def unknown(rig, cents=SMALL, *approvers, tool="pay", mood=Mood.RAISES_AFTER, **start):
    """A workflow whose only call has just raised."""
    rig.bank.moods.append(mood)
    flow = rig.start((tool, cents), **start)
    if approvers:
        flow.approve(*approvers)
    rig.work()
    return flow
