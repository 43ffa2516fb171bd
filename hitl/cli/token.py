"""`hitl token`."""

import click


@click.group()
def token() -> None:
    """Make, list and revoke API tokens."""
