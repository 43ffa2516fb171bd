"""Creates the tokens and secrets of `hitl dev`, and keeps them in files between runs.

They are reused so that scripts, open inbox pages and webhook receivers work after a restart.
"""

import base64
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from hitl.cli.database import current_operator
from hitl.cli.environment import DevTokens
from hitl.errors import BrokerUnavailable, Unauthenticated
from hitl.identity import tokens
from hitl.runtime.broker import Broker
from hitl.schemas.enums import DEFAULT_CALLER, Role
from hitl.store.database import Database


def issue_tokens(database: Database, reviewers: Iterable[str], path: Path) -> DevTokens:
    """Returns a token for the agent, the admin and each reviewer, reusing those still valid."""
    known: dict[str, str] = json.loads(path.read_bytes()) if path.exists() else {}

    def token(role: Role, email: str | None = None) -> str:
        holder = email or role
        if not _is_valid_token(database, known.get(holder, "")):
            with database.transaction() as tx:
                name = DEFAULT_CALLER if role is Role.AGENT else None
                known[holder] = tokens.create(tx, current_operator(), role, email=email, name=name)
        return known[holder]

    issued = DevTokens(
        agent=token(Role.AGENT),
        admin=token(Role.ADMIN),
        reviewers={email: token(Role.REVIEWER, email) for email in reviewers},
    )
    write_privately(path, json.dumps(known))
    return issued


def secret_key(path: Path) -> str:
    """Returns the HITL_SECRET_KEY that is stored at `path`, creating it on the first run."""
    return _read_or_create(path, secrets.token_hex(32))


def webhook_secret(path: Path) -> str:
    """Returns the HITL_WEBHOOK_SECRET that is stored at `path`, creating it on the first run."""
    return _read_or_create(path, f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}")


@contextmanager
def persist_audit_key(broker: Broker, path: Path) -> Iterator[None]:
    """Copies the latest audit key from a file into Redis on entry, and back again on exit.

    Beat looks in Redis for the key that made the last seal, and each run starts with an empty
    Redis.
    """
    if path.exists():
        broker.set_audit_key(path.read_text(encoding="utf-8"))
    try:
        yield
    finally:
        with suppress(BrokerUnavailable):
            if key := broker.audit_key():
                write_privately(path, key)


def write_privately(path: Path, text: str) -> None:
    """Replaces a file atomically, with a file that only its owner can read."""
    with NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)


def _read_or_create(path: Path, new_secret: str) -> str:
    if not path.exists():
        write_privately(path, new_secret)
    return path.read_text(encoding="utf-8")


def _is_valid_token(database: Database, secret: str) -> bool:
    try:
        tokens.authenticate(database, secret)
    except Unauthenticated:
        return False
    return True
