"""`scripts/chaos`"""

import secrets
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import click

from tests.system.chaos.checks import violations
from tests.system.chaos.report import report
from tests.system.chaos.run import run

_PROGRESS_SECONDS = 10


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.option("--workflows", type=click.IntRange(1), default=10_000, help="How many to run.")
@click.option("--seed", type=int, help="Fixes the workflows and the faults, but not their timing.")
@click.option(
    "--fault-every",
    type=click.FloatRange(0.5, 60),
    default=3.0,
    help="The mean seconds between faults.",
)
def main(workflows, seed, fault_every):
    """Run workflows through real processes while things break, then check the guarantees.

    It brings its own PostgreSQL and Redis, and stand-ins for Claude and Slack.
    The exit status is 1 if any guarantee was broken.
    """
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    folder = Path(tempfile.mkdtemp(prefix="hitl-chaos-"))
    click.echo(f"{workflows:,} workflows, seed {seed}. Logs and the ledger are in {folder}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = shown = time.monotonic()

    def progress(done, faults):
        nonlocal shown
        if time.monotonic() - shown >= _PROGRESS_SECONDS:
            shown = time.monotonic()
            click.echo(f"{shown - began:6.0f} s  {done:,} done, {faults:,} faults", err=True)

    record = run(folder, workflows, seed, fault_every, progress)
    found = violations(record)
    click.echo("\n".join(["", *report(record, found), ""]))
    if any(found.values()):
        (folder / "faults.txt").write_text("".join(f"{fault}\n" for fault in record.faults))
        sys.exit(f"FAILED. The evidence is kept in {folder}.")
    shutil.rmtree(folder)
    click.echo("Clean.")


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
