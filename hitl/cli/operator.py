"""What the commands that go straight to the database share."""

import getpass
import os
import socket
from contextlib import closing

import click

from hitl.audit import Actor
from hitl.cli.environment import load_settings
from hitl.schemas.enums import Via
from hitl.settings import Settings
from hitl.store import schema
from hitl.store.database import Database


def operator() -> Actor:
    """For the audit trail. The database's password is what gives them the right."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = f"uid-{os.getuid()}"
    return Actor(f"{user} on {socket.gethostname()}", Via.CLI)


def connect(settings: Settings | None = None) -> Database:
    """A migrated database, until the command ends. The jobs that it causes wait for the sweep."""
    settings = settings or load_settings()
    database = Database(
        settings.require_database_url(), lease=settings.lease, sweep=settings.sweep, connections=2
    )
    schema.require_current(click.get_current_context().with_resource(closing(database)))
    return database
