"""`hitl policy`."""

import click

from hitl.cli.policy import backtest, check, test


@click.group(commands=[check.check, test.test, backtest.backtest])
def policy() -> None:
    """Check, test and backtest a policy."""
