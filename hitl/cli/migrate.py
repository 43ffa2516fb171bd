"""`hitl migrate`: brings the database's schema up to date."""

from contextlib import closing

import click

from hitl.cli.environment import load_settings
from hitl.records import search_text
from hitl.store import schema
from hitl.store.database import Database


@click.command()
def migrate() -> None:
    """Create or update hitl's tables.

    It is safe to run two migrations at the same time.
    """
    with closing(Database(load_settings().require_database_url())) as database:
        changed = schema.migrate(database)
        search_text.rewrite_outdated(database)
    click.echo("Migrated the database." if changed else "The database is up to date.")
