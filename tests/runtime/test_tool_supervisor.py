"""The processes behind a tools slot, on a machine that has none to spare."""

import errno
import os
from contextlib import closing

import pytest

from hitl import ToolContext
from hitl.app import ToolPart
from hitl.engine.outcomes import DidNotHappen, Returned, Run, uptime
from hitl.runtime.tool_supervisor import IsolatedRunner
from tests.support.apps.bank import TIMEOUT, Bank, Mood

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def payment(part=ToolPart.TOOL):
    context = ToolContext(
        idempotency_key="key",
        workflow_id="wf",
        call_id="call",
        tenant="default",
        requested_by=None,
        metadata={},
    )
    deadline = uptime() + TIMEOUT
    return Run("transfer", {"cents": 1}, context, 1, TIMEOUT, deadline, part)


def no_fork():
    raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")


def test_a_fork_that_fails_loses_no_outcome_and_does_not_break_the_slot(monkeypatch):
    bank = Bank()
    bank.moods.append(Mood.RAISES_AFTER)
    with closing(IsolatedRunner(bank.app())) as runner:
        bank.moods.clear()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fork", no_fork)
            assert "the bank hung up" in runner(payment()).cause
            assert isinstance(runner(payment()), DidNotHappen)
            assert "temporarily unavailable" in runner(payment(ToolPart.RECONCILE)).cause
        assert runner(payment()) == Returned({"paid": 1})
