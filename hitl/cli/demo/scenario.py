"""The demo's throwaway deployment, and the API calls that it makes to it.

JOINED: What happens in the demo, in order.
"""

import secrets
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from hitl.app.app import DEFAULT_MODEL
from hitl.audit import Actor
from hitl.cli.demo import orders, scripted_model, terminal
from hitl.cli.demo.terminal import AnsweredElsewhere, Screen
from hitl.cli.local_stack import (
    LogLine,
    ServiceGroup,
    embedded_servers,
    has_api_key,
    interrupt_on_signals,
    read_environment,
    with_local_model,
)
from hitl.embedded.fake_anthropic import messages_server
from hitl.embedded.ports import LOOPBACK, free_port
from hitl.errors import Conflict, HitlError
from hitl.identity import sessions, tokens
from hitl.policy import load_policy
from hitl.schemas.enums import ApprovalStatus, CallStatus, Role, Via, Vote, WorkflowStatus
from hitl.schemas.resources import Approval, AuditEvent, FullCheckpoint, Page, Workflow
from hitl.store.database import Database

POLICY = Path(__file__).with_name("policy.toml")

_SETTINGS_OF_A_REAL_DEPLOYMENT = ("HITL_", "SLACK_", "SMTP_URL", "SMTP_OAUTH_")


@dataclass(frozen=True)
class DemoDeployment:
    services: ServiceGroup
    env: dict[str, str]
    _database: Database
    _http: httpx2.Client

    def start(self, *names: str) -> None:
        self.services.start(self.env, *names)

    def orders(self) -> list[dict[str, Any]]:
        return orders.list_all(self.env[orders.DSN_VARIABLE])

    def sign_in_link(self, email: str, approval: Approval) -> str:
        with self._database.transaction() as tx:
            path = sessions.create_link(tx, email, f"/approvals/{approval.approval_id}")
        return self.env["HITL_PUBLIC_URL"] + path

    def client(self, role: Role, email: str | None = None) -> "DemoClient":
        with self._database.transaction() as tx:
            return DemoClient(
                self._http, tokens.create(tx, Actor("demo", Via.CLI), role, email=email)
            )


@dataclass(frozen=True)
class DemoClient:
    _http: httpx2.Client
    _token: str

    def start(self, agent: str, text: str) -> Workflow:
        return Workflow(**self._send("POST", "/workflows", json={"agent": agent, "input": text}))

    def workflow(self, workflow_id: str) -> Workflow:
        """Waits a moment, if it is running, for it to stop."""
        patience = {"wait": 0.25, "while": "RUNNING"}
        return Workflow(**self._send("GET", f"/workflows/{workflow_id}", params=patience))

    def approval(self, approval_id: str) -> Approval:
        return Approval(**self._send("GET", f"/approvals/{approval_id}"))

    def decide(self, approval: Approval, decision: str, reason: str | None) -> None:
        body = {"decision": decision, "reason": reason}
        self._send("POST", f"/approvals/{approval.approval_id}/decision", json=body)

    def messages(self, workflow: Workflow) -> list[dict[str, Any]]:
        path = f"/workflows/{workflow.workflow_id}/checkpoints/{workflow.checkpoint_id}"
        return FullCheckpoint(**self._send("GET", path)).messages

    def audit(self, workflow: Workflow) -> list[AuditEvent]:
        which = {"workflow_id": workflow.workflow_id, "limit": 200}
        return Page[AuditEvent](**self._send("GET", "/audit", params=which)).items

    def _send(self, method: str, path: str, **options: Any) -> Any:
        headers = {"Authorization": f"Bearer {self._token}"}
        answer = self._http.request(method, path, headers=headers, **options)
        if not answer.is_success:
            kind = Conflict if answer.status_code == HTTPStatus.CONFLICT else HitlError
            raise kind(answer.json()["detail"])
        return answer.json()


@contextmanager
def temporary_deployment(
    outside: Mapping[str, str], listen: Callable[[LogLine], None]
) -> Iterator[DemoDeployment]:
    """Its servers are running, and none of its services yet."""
    with ExitStack() as stack:
        servers = stack.enter_context(embedded_servers())
        # In it the services find no `.env`, and with it go the files that they leave.
        folder = stack.enter_context(TemporaryDirectory(prefix="hitl-demo-"))
        port = free_port()
        env = {
            **{
                k: v for k, v in outside.items() if not k.startswith(_SETTINGS_OF_A_REAL_DEPLOYMENT)
            },
            **servers.env,
            orders.DSN_VARIABLE: orders.create(servers.env["DATABASE_URL"]),
            "HITL_APP": "hitl.cli.demo.agent:app",
            "HITL_POLICY": str(POLICY),
            "HITL_PUBLIC_URL": f"http://{LOOPBACK}:{port}",
            "HITL_SECRET_KEY": secrets.token_hex(32),
            "PORT": str(port),
            "TMPDIR": folder,
            "WEB_CONCURRENCY": "1",
        }
        if not has_api_key(env):
            env = with_local_model(
                env, stack.enter_context(messages_server(scripted_model.respond))
            )
        services = ServiceGroup(Path(folder), listen)
        stack.callback(services.stop, patience=0)
        http = httpx2.Client(
            base_url=f"http://{LOOPBACK}:{port}/v1/agent", timeout=60, trust_env=False
        )
        yield DemoDeployment(services, env, servers.database, stack.enter_context(http))


_PATIENCE_SECONDS = 180
_ENDED = (CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.SKIPPED)
_WITHOUT_CLAUDE = "To run the demo on a scripted model, unset ANTHROPIC_API_KEY."


def run() -> None:
    interrupt_on_signals(only_once=True)
    _, env = read_environment()
    policy = load_policy(POLICY)
    screen = Screen(interactive=sys.stdin.isatty() and sys.stdout.isatty())
    screen.opening(DEFAULT_MODEL if has_api_key(env) else None, policy)
    with temporary_deployment(env, screen.trouble) as deployment:
        screen.done("PostgreSQL and Valkey are running, on throwaway data")
        with screen.waiting("Starting the receiver, a worker and beat"):
            deployment.start("web", "worker", "beat")
        screen.done("The receiver, a worker and beat are running")

        before = deployment.orders()
        workflow = _Scenario(deployment, screen, list(policy.groups["support"].members)).play()
        admin = deployment.client(Role.ADMIN)
        screen.section("The conversation", terminal.render_conversation(admin.messages(workflow)))
        screen.section(
            "The effect on the orders table",
            terminal.render_order_changes(before, deployment.orders()),
        )
        screen.section("The audit trail", terminal.render_audit_trail(admin.audit(workflow)))
    screen.closing()


class _Scenario:
    def __init__(self, deployment: DemoDeployment, screen: Screen, reviewers: list[str]) -> None:
        self._deployment, self._screen = deployment, screen
        self._agent = deployment.client(Role.AGENT)
        self._reviewers = {email: deployment.client(Role.REVIEWER, email) for email in reviewers}
        self._shown: set[str] = set()

    def play(self) -> Workflow:
        self._screen.request(scripted_model.REQUEST)
        workflow = self._follow(self._agent.start("support", scripted_model.REQUEST))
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
        except (AnsweredElsewhere, Conflict):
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
