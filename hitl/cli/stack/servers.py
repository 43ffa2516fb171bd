"""What the services need before they can start."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hitl.embedded.ports import LOOPBACK
from hitl.embedded.postgres import postgres
from hitl.embedded.redis import redis
from hitl.settings import Settings
from hitl.store import schema
from hitl.store.database import Database


@dataclass(frozen=True)
class Servers:
    database: Database
    env: dict[str, str]


@contextmanager
def embedded_servers(folder: Path | None = None) -> Iterator[Servers]:
    """Redis and a migrated PostgreSQL, whose data is kept in `folder` or else thrown away."""
    with (
        postgres(folder, durable=folder is not None) as sql,
        redis() as broker,
        closing(Database(sql.url, connections=1)) as database,
    ):
        schema.migrate(database)
        yield Servers(database, {"DATABASE_URL": sql.url, "REDIS_URL": broker.url})


def read_environment() -> tuple[Settings, dict[str, str]]:
    """With `.env` as it is now. Our own environment is put back, for it to be read afresh."""
    before = dict(os.environ)
    try:
        return Settings.load(), dict(os.environ)
    finally:
        os.environ.clear()
        os.environ.update(before)


def has_api_key(env: Mapping[str, str]) -> bool:
    return any(env.get(name, "").strip() for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"))


def with_local_model(env: Mapping[str, str], url: str) -> dict[str, str]:
    """Points the SDK at a Messages server of ours, which no proxy could reach."""
    direct = ",".join(filter(None, [LOOPBACK, env.get("no_proxy") or env.get("NO_PROXY")]))
    return {
        **env,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "none",
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


def interrupt_on_signals(*, only_once: bool) -> None:
    """Makes `kill`, or closing the terminal, clean up as Ctrl-C does.

    With `only_once`, a second signal cannot cut the cleaning up short.
    """
    heard = False

    def interrupt(number: int, frame: object) -> None:
        nonlocal heard
        if not (heard and only_once):
            heard = True
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` has its way.
            signal.signal(number, interrupt)
