"""What the commands that go straight to the database share."""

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
    """For the audit trail. The database's password is what gives them the right."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = f"uid-{os.getuid()}"
    return Actor(f"{user} on {socket.gethostname()}", Via.CLI)


def connect(settings: Settings | None = None) -> Database:
    """A migrated database, until the command ends. Without Redis, new jobs wait for the sweep."""
    settings = settings or load_settings()
    # Reports and audits may be run on a replica.
    database = open_database(settings, broker=optional_broker(settings), allow_read_only=True)
    schema.require_current(click.get_current_context().with_resource(closing(database)))
    return database


def connect_engine() -> Engine:
    """With the app and the policy, as a worker has them."""
    settings = load_settings()
    # A command starts no call, and must work in an incident on a machine that lacks HITL_APP.
    opened = open_engine(settings, broker=optional_broker(settings), check_names=False)
    click.get_current_context().call_on_close(opened.database.close)
    return opened
