"""`hitl jobs`."""

import click

from hitl.cli import output
from hitl.cli.database import connect, connect_engine, current_operator
from hitl.engine import failed_jobs
from hitl.errors import Conflict, HitlError, NotFound
from hitl.jobs import failed
from hitl.store.tables import JobRow

_PUBLIC = ("job_id", "kind", "failed_at", "error")


@click.group()
def jobs() -> None:
    """List and retry jobs that kept failing."""


@jobs.command("list")
@output.json_option
def list_jobs(as_json: bool) -> None:
    """List the jobs that hitl stopped retrying, with their last errors."""
    with connect().transaction() as tx:
        rows = failed(tx)
    if as_json:
        output.print_json([{name: getattr(row, name) for name in _PUBLIC} for row in rows])
    elif rows:
        output.table(("job", "kind", "failed", "error"), map(_row, rows))
        output.suggest(f"hitl jobs retry {'--all' if rows[1:] else rows[0].job_id}  # once mended")
    else:
        output.say("No job has failed.")


@jobs.command()
@click.argument("job_ids", metavar="[JOB]...", nargs=-1, type=click.IntRange(1, 2**63 - 1))
@click.option("--all", "everything", is_flag=True, help="Retry every failed job.")
def retry(job_ids: tuple[int, ...], everything: bool) -> None:
    """Retry failed jobs, given their ids."""
    if bool(job_ids) == everything:
        raise click.UsageError("Name the jobs, or add --all. `hitl jobs list` shows them.")
    opened, actor = connect_engine(), current_operator()
    if everything:
        with opened.database.transaction() as tx:
            job_ids = tuple(job.job_id for job in failed(tx))
    refusals = []
    for job_id in dict.fromkeys(job_ids):
        try:
            failed_jobs.retry(opened, job_id, actor)
            output.say(f"Retrying job {job_id}.")
        except (Conflict, NotFound) as refusal:
            refusals.append(str(refusal))
    if refusals:
        raise HitlError("\n".join(refusals))
    if not job_ids:
        output.say("No job has failed.")


def _row(job: JobRow) -> tuple[object, ...]:
    return job.job_id, job.kind, job.failed_at and output.from_now(job.failed_at), job.error
