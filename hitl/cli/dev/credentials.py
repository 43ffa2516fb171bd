"""How other commands get in: tokens, and the file that holds them while `hitl dev` runs."""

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
from hitl.identity.tokens import DEFAULT_CALLER
from hitl.runtime.broker import Broker
from hitl.schemas.enums import Role
from hitl.store.database import Database


def issue_tokens(database: Database, reviewers: Iterable[str], keep_in: Path) -> DevTokens:
    """The same as last time where possible, so that one pasted into a script goes on working."""
    known: dict[str, str] = json.loads(keep_in.read_bytes()) if keep_in.exists() else {}

    def token(role: Role, email: str | None = None) -> str:
        holder = email or role
        if not _works(database, known.get(holder, "")):
            with database.transaction() as tx:
                name = DEFAULT_CALLER if role is Role.AGENT else None
                known[holder] = tokens.create(tx, current_operator(), role, email=email, name=name)
        return known[holder]

    issued = DevTokens(
        agent=token(Role.AGENT),
        admin=token(Role.ADMIN),
        reviewers={email: token(Role.REVIEWER, email) for email in reviewers},
    )
    write_privately(keep_in, json.dumps(known))
    return issued


def secret_key(keep_in: Path) -> str:
    """The same as last time, so that a page left open goes on working."""
    if not keep_in.exists():
        write_privately(keep_in, secrets.token_hex(32))
    return keep_in.read_text(encoding="utf-8")


def webhook_secret(keep_in: Path) -> str:
    """The same as last time, so that a receiver goes on working."""
    if not keep_in.exists():
        write_privately(keep_in, f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}")
    return keep_in.read_text(encoding="utf-8")


@contextmanager
def persist_audit_key(broker: Broker, keep_in: Path) -> Iterator[None]:
    """Each run starts with an empty Redis, where beat looks for the key that sealed last."""
    if keep_in.exists():
        broker.set_audit_key(keep_in.read_text(encoding="utf-8"))
    try:
        yield
    finally:
        with suppress(BrokerUnavailable):
            if key := broker.audit_key():
                write_privately(keep_in, key)


def write_privately(path: Path, text: str) -> None:
    """With mode 600 from the start, and never seen half written."""
    with NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)


def _works(database: Database, secret: str) -> bool:
    try:
        tokens.authenticate(database, secret)
    except Unauthenticated:
        return False
    return True
