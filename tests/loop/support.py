import sqlalchemy as sa

from hitl.jobs import Kind
from hitl.store.tables import JobRow
from tests.support.fakes.anthropic import reply, tool_use


def start(system, **options):
    return system.start("support", "Refund A-100", **options)


def lookup():
    return tool_use("lookup", order_id="A-100")


def refund(amount=80):
    return tool_use("refund", order_id="A-100", amount=amount)


def costing(tokens, *blocks, **options):
    """A reply for which that many tokens were read, and a tenth as many written."""
    return reply(*blocks, usage={"input_tokens": tokens, "output_tokens": tokens // 10}, **options)


def approve(system, workflow):
    system.decide(workflow.pending_approvals[0], "APPROVED", approver="ana@example.com")
    return system.workflow(workflow.workflow_id)


def told(claude):
    """The blocks of the last message that the model got."""
    return claude.requests[-1]["messages"][-1]["content"]


def events(system, workflow, name):
    return [each for each in system.audit(workflow.workflow_id) if each.event == name]


def next_try_in(database):
    """Seconds until the model is asked again, by the job's row. None if it is not to be."""
    with database.transaction() as tx:
        job = tx.first(sa.select(JobRow).where(JobRow.kind == Kind.ASK_MODEL))
    assert job is None or (job.leased_until is None and job.failures == 0)
    return job and (job.due_at - tx.now).total_seconds()
