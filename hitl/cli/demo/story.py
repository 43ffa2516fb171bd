"""What happens in the demo, in order."""

import sys
import time

from hitl.app.agent import DEFAULT_MODEL
from hitl.cli.demo import report, script
from hitl.cli.demo.deployment import POLICY, Deployment, throwaway
from hitl.cli.demo.prompting import Overtaken
from hitl.cli.demo.screen import Screen
from hitl.cli.stack.servers import has_api_key, interrupt_on_signals, read_environment
from hitl.errors import Conflict, HitlError
from hitl.policy import load_policy
from hitl.schemas.enums import ApprovalStatus, CallStatus, Role, Vote, WorkflowStatus
from hitl.schemas.resources import Approval, Workflow

_PATIENCE_SECONDS = 180
_ENDED = (CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.SKIPPED)
_WITHOUT_CLAUDE = "To run the demo on a scripted model, unset ANTHROPIC_API_KEY."


def run() -> None:
    interrupt_on_signals(only_once=True)
    _, env = read_environment()
    policy = load_policy(POLICY)
    screen = Screen(interactive=sys.stdin.isatty() and sys.stdout.isatty())
    screen.opening(DEFAULT_MODEL if has_api_key(env) else None, policy)
    with throwaway(env, screen.trouble) as deployment:
        screen.done("PostgreSQL and Valkey are running, on throwaway data")
        with screen.waiting("Starting the receiver, a worker and beat"):
            deployment.start("web", "worker", "beat")
        screen.done("The receiver, a worker and beat are running")

        before = deployment.orders()
        workflow = _Story(deployment, screen, list(policy.groups["support"].members)).play()
        admin = deployment.client(Role.ADMIN)
        screen.section("The conversation", report.conversation(admin.messages(workflow)))
        screen.section("The effect on the orders table", report.effect(before, deployment.orders()))
        screen.section("The audit trail", report.audit_trail(admin.audit(workflow)))
    screen.closing()


class _Story:
    def __init__(self, deployment: Deployment, screen: Screen, reviewers: list[str]) -> None:
        self._deployment, self._screen = deployment, screen
        self._agent = deployment.client(Role.AGENT)
        self._reviewers = {email: deployment.client(Role.REVIEWER, email) for email in reviewers}
        self._shown: set[str] = set()

    def play(self) -> Workflow:
        self._screen.request(script.REQUEST)
        workflow = self._follow(self._agent.start("support", script.REQUEST))
        first_pause = True
        while workflow.pending_approvals:
            approval = self._agent.approval(workflow.pending_approvals[0])
            self._screen.card(approval)
            if first_pause:
                self._review_with_no_worker(approval)
            else:
                self._review(approval)
            first_pause = False
            workflow = self._follow(workflow)
        if workflow.status is not WorkflowStatus.COMPLETED:
            cause = workflow.error or workflow.calls[-1].reason
            raise HitlError(f"The workflow is {workflow.status}: {cause}\n{_WITHOUT_CLAUDE}")
        self._screen.done("The workflow is complete")
        return workflow

    def _review_with_no_worker(self, approval: Approval) -> None:
        """A workflow runs until its preview is made, so that needs no worker by now."""
        services, screen = self._deployment.services, self._screen
        stopped = services.running["worker"].pid
        with screen.waiting("Stopping the worker"):
            services.stop("worker")
        screen.aside(
            f"Stopped the worker (pid {stopped}), so none is running.\n"
            "A paused workflow is only rows in PostgreSQL: no thread, task or connection."
        )
        self._review(approval)
        with screen.waiting("The decision is saved, and waits for a worker. Starting a new one"):
            self._deployment.start("worker")
        screen.aside(f"A new worker (pid {services.running['worker'].pid}) takes it from here.")

    def _review(self, approval: Approval) -> None:
        while True:
            voters = {each.approver for each in approval.decisions}
            self._ask(next(email for email in self._reviewers if email not in voters), approval)
            approval = self._agent.approval(approval.approval_id)
            if approval.status is not ApprovalStatus.PENDING:
                return
            self._screen.aside("One vote is not enough here, so nothing has run yet.")

    def _ask(self, email: str, approval: Approval) -> None:
        """Until someone answers, at the prompt or in the inbox."""

        def overtaken() -> bool:
            now = self._agent.approval(approval.approval_id)
            return (now.status, now.decisions) != (approval.status, approval.decisions)

        self._screen.inbox(email, self._deployment.sign_in_link(email, approval))
        try:
            approves, reason = self._screen.ask(email, overtaken)
            vote = Vote.APPROVED if approves else Vote.REJECTED
            self._reviewers[email].decide(approval, vote, reason)
        except (Overtaken, Conflict):
            self._screen.aside("That was answered in the inbox.")

    def _follow(self, workflow: Workflow) -> Workflow:
        """Shows each call as it ends, until the workflow stops running."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with self._screen.waiting("The agent is working"):
            while time.monotonic() < deadline:
                self._deployment.services.check()
                workflow = self._agent.workflow(workflow.workflow_id)
                for call in workflow.calls:
                    if call.status in _ENDED and call.call_id not in self._shown:
                        self._shown.add(call.call_id)
                        self._screen.call(call)
                if workflow.status is not WorkflowStatus.RUNNING:
                    return workflow
        raise HitlError(f"The agent was still at it after {_PATIENCE_SECONDS} s. {_WITHOUT_CLAUDE}")
