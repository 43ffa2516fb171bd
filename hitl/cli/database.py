"""Opens the database for the commands that use it directly instead of through the API."""

import getpass
import os
import socket
from contextlib import closing

import click

from hitl.audit import Actor
from hitl.cli.environment import load_settings
from hitl.engine import Engine
from hitl.runtime.startup import open_database, open_engine, optional_broker
from hitl.schemas.enums import Via
from hitl.settings import Settings
from hitl.store import schema
from hitl.store.database import Database


def current_operator() -> Actor:
    """Returns the local user and host as the audit trail's actor. The name grants no rights."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = f"uid-{os.getuid()}"
    return Actor(f"{user} on {socket.gethostname()}", Via.CLI)


def connect(settings: Settings | None = None) -> Database:
    """Opens the database until the command ends. Raises unless its schema is up to date."""
    settings = settings or load_settings()
    # A read-only database is accepted, so that reports and audits can run on a replica.
    database = open_database(settings, broker=optional_broker(settings), allow_read_only=True)
    schema.require_current(click.get_current_context().with_resource(closing(database)))
    return database


def connect_engine() -> Engine:
    """Opens an engine with the database, the app and the policy, until the command ends."""
    settings = load_settings()
    # Tool names go unchecked: a command starts no call, and must work where HITL_APP is not set.
    engine = open_engine(settings, broker=optional_broker(settings), is_service=False)
    click.get_current_context().call_on_close(engine.database.close)
    return engine
