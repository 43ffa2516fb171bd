"""`hitl migrate`."""

import click


@click.command()
def migrate() -> None:
    """Create or update hitl's tables."""
    from hitl.runtime.wiring import open_database
    from hitl.settings import Settings
    from hitl.store import schema

    changed = schema.migrate(open_database(Settings.load()))
    click.echo("Migrated the database." if changed else "The database is up to date.")
