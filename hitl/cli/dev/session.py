"""Notices edits, those made during a restart included.

JOINED: One run of `hitl dev`.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import click
from watchfiles import Change, watch

from hitl.cli.dev import console, fake_model
from hitl.cli.dev.credentials import (
    issue_tokens,
    persist_audit_key,
    secret_key,
    webhook_secret,
    write_privately,
)
from hitl.cli.dev.inspection import Project, inspect_project
from hitl.cli.environment import DEV_FILE, DevFile
from hitl.cli.local_stack import (
    LocalServers,
    ServiceGroup,
    embedded_servers,
    has_api_key,
    interrupt_on_signals,
    read_environment,
    with_local_model,
)
from hitl.embedded.fake_anthropic import messages_server
from hitl.embedded.ports import LOOPBACK, free_port, is_free
from hitl.errors import ConfigError, Conflict, HitlError
from hitl.identity import sessions
from hitl.policy import Policies
from hitl.runtime.broker import Broker
from hitl.settings import Settings

_NOT_THE_PROJECT = {"venv", "node_modules", "site-packages", "__pycache__"}


@contextmanager
def watch_files(folder: Path) -> Iterator[SimpleQueue[Path]]:
    """A queue of the code, `.env` and policy files under `folder` that change."""
    changed: SimpleQueue[Path] = SimpleQueue()
    stopping = threading.Event()

    def matters(change: Change, name: str) -> bool:
        path = Path(name).relative_to(folder)
        if any(part.startswith(".") or part in _NOT_THE_PROJECT for part in path.parts):
            return path == Path(".env")
        return path.suffix.lower() in (".py", ".toml") and not path.name.startswith("test_")

    def follow() -> None:
        for batch in watch(
            folder, watch_filter=matters, stop_event=stopping, ignore_permission_denied=True
        ):
            for _, name in batch:
                changed.put(Path(name).relative_to(folder))

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield changed
    finally:
        stopping.set()
        thread.join()


_DATA = DEV_FILE.with_name("postgres")
_LOOK_EVERY_SECONDS = 0.25


def run() -> None:
    interrupt_on_signals(only_once=False)
    settings, _ = read_environment()
    if not settings.hitl_policy.exists():
        raise ConfigError(f"There is no {settings.hitl_policy} here. `hitl init` writes one.")
    with ExitStack() as stack:
        try:
            servers = stack.enter_context(embedded_servers(_DATA))
        except Conflict:
            raise Conflict("`hitl dev` is already running in this folder.") from None
        DEV_FILE.unlink(missing_ok=True)  # A run that was killed leaves its own.
        stack.callback(DEV_FILE.unlink, missing_ok=True)
        DEV_FILE.with_name(".gitignore").write_text("*\n")
        broker = Broker(servers.env["REDIS_URL"])
        stack.enter_context(persist_audit_key(broker, _DATA / "audit-key"))
        changed = stack.enter_context(watch_files(Path.cwd()))
        stand_in_url = stack.enter_context(messages_server(fake_model.respond))
        services = ServiceGroup(Path.cwd(), console.print_service_line)
        stack.callback(services.stop)
        stack.callback(console.print_status, "Stopping.")
        console.print_status(
            "PostgreSQL and Valkey are running. Starting the receiver, a worker and beat."
        )
        _Session(servers, services, stand_in_url, _choose_port(settings)).follow(changed)


def _choose_port(settings: Settings) -> int:
    if is_free(settings.port):
        return settings.port
    if "port" in settings.model_fields_set:
        raise ConfigError(f"PORT {settings.port} is in use. Choose another, or unset it.")
    return free_port()


class _Session:
    def __init__(
        self, servers: LocalServers, services: ServiceGroup, stand_in_url: str, port: int
    ) -> None:
        self._servers, self._services, self._stand_in_url = servers, services, stand_in_url
        self._port = port
        self._url = f"http://{LOOPBACK}:{port}"
        self._welcomed = ""
        self._runs_their_code = True
        self._policies: Policies | None = None
        """Those that the services last started with."""

    def follow(self, changed: SimpleQueue[Path]) -> None:
        """Until Ctrl-C. Whatever goes wrong, the next edit is another chance."""
        while True:
            try:
                self._restart()
            except HitlError as error:
                self._report(error)
            names = self._wait_for(changed)
            console.print_status(f"Changed: {', '.join(sorted(names))}. Restarting.")

    def _wait_for(self, changed: SimpleQueue[Path]) -> set[str]:
        while True:
            with suppress(Empty):
                first = changed.get(timeout=_LOOK_EVERY_SECONDS)
                paths = {first, *(changed.get() for _ in range(changed.qsize()))}
                if names := {str(path) for path in paths if self._depends_on(path)}:
                    return names
            try:
                self._services.check()
            except HitlError as error:
                self._services.stop()
                self._report(error)

    def _depends_on(self, path: Path) -> bool:
        """A gate must stay up while the agent beside it is being edited."""
        return self._runs_their_code or path.suffix.lower() != ".py"

    def _restart(self) -> None:
        settings, outside = read_environment()
        self._runs_their_code = bool(settings.hitl_app)
        defaults = {
            "HITL_PUBLIC_URL": self._url,
            "HITL_SECRET_KEY": secret_key(_DATA / "secret-key"),
            "HITL_WEBHOOK_SECRET": webhook_secret(_DATA / "webhook-secret"),
        }
        ours = self._servers.env | {k: v for k, v in defaults.items() if not outside.get(k)}
        env = {"WEB_CONCURRENCY": "1", **outside, **ours, "PORT": str(self._port)}
        if not has_api_key(env):
            env = with_local_model(env, self._stand_in_url)
        project = inspect_project(env)
        if self._policies and self._policies.path == settings.hitl_policy.absolute():
            self._policies.raise_if_truncated()
        self._policies = Policies(settings.hitl_policy)
        tokens = issue_tokens(self._servers.database, project.reviewers, _DATA / "tokens.json")
        self._services.stop()
        try:
            self._services.start(env, "web", "worker", "beat")
        except HitlError:
            self._services.stop()
            raise
        dev = DevFile(env=ours | {"HITL_URL": self._url}, tokens=tokens)
        write_privately(DEV_FILE, dev.model_dump_json(indent=2))
        if (welcome := console.welcome_text(project, self._url, outside)) != self._welcomed:
            self._welcomed = welcome
            click.echo(welcome)
            self._offer_inbox(project)
        if project.has_webhooks and (secret := ours.get("HITL_WEBHOOK_SECRET")):
            console.print_status(f"Give your webhook's receiver HITL_WEBHOOK_SECRET={secret}")
        console.print_status("Ready. Edit a file to restart, or press Ctrl-C to stop.", "green")

    def _offer_inbox(self, project: Project) -> None:
        """As the person who can see the most."""
        email = min(project.reviewers, key=lambda each: each not in project.admins)
        with self._servers.database.transaction() as tx:
            click.echo(console.sign_in_text(email, self._url + sessions.create_link(tx, email)))

    def _report(self, error: HitlError) -> None:
        console.print_status(str(error), "red")
        state = "The last working code is still" if self._services.running else "Nothing is"
        console.print_status(f"{state} running. Save a file to try again.", "yellow")
