"""A trail that a test can add to, seal, copy, and tamper with as the database's superuser."""

import json
from pathlib import Path

import sqlalchemy as sa

from hitl import audit
from hitl.audit.copies import open_copy
from hitl.audit.keys import Signer
from hitl.audit.seals import Sealer
from hitl.maintenance import copy_audit
from hitl.runtime.lease_renewal import LeaseRenewer
from hitl.runtime.worker import Worker
from hitl.schemas.enums import Via
from hitl.store.tables import JobRow

SECRET, OTHER_SECRET = "s3cret" * 8, "other" * 8
KEY, OTHER_KEY = Signer(SECRET).key, Signer(OTHER_SECRET).key


def record(tx, actor="ana@example.com", tenant="default", **details):
    details = details or {"reason": "Fine", "params": {"cents": 500}}
    audit.record(tx, audit.Event.DECISION_RECORDED, audit.Actor(actor, Via.WEB), tenant, **details)
    tx.flush()


def forged(seq):
    """The statement that inserts a twin of the first event."""
    return f"""
        INSERT INTO hitl.audit_events (seq, event, actor, via, tenant, trace_id, data)
        OVERRIDING SYSTEM VALUE SELECT {seq}, event, actor, via, tenant, trace_id, data
        FROM hitl.audit_events WHERE seq = 1
    """


class Trail:
    def __init__(self, cli, engine):
        self.cli, self.engine, self.database = cli, engine, engine.database

    def add(self, count=1, **details):
        with self.database.transaction() as tx:
            for _ in range(count):
                record(tx, **details)

    def seal(self, secret=SECRET):
        return Sealer(self.database, Signer(secret)).seal()

    def fill(self):
        """Three seals: of events 1 to 4, 5 to 9, and 10 to 13. Number 7 was rolled back."""
        self.add(4)
        self.seal()
        self.add(2)
        self.sql("SELECT nextval(pg_get_serial_sequence('hitl.audit_events', 'seq'))")
        self.add(2)
        self.seal()
        self.add(4)
        self.seal()
        return self

    def sql(self, *statements):
        """With the triggers off, which takes a superuser."""
        with self.database.transaction() as tx:
            tx.execute(sa.text("SET LOCAL session_replication_role = replica"))
            for statement in statements:
                result = tx.execute(sa.text(statement))
            return result.all() if result.returns_rows else None

    def copy_to(self, place):
        """As beat and a worker would, once. Gives the job, if it is not finished."""
        its_job = sa.select(JobRow).filter_by(kind=copy_audit.JOB_KIND)
        with self.database.transaction() as tx:
            copy_audit.schedule(tx, str(place))
            job = tx.one(its_job)
        leases = LeaseRenewer(self.database, self.engine.lease)
        worker = Worker(self.engine, leases, audit_copy=open_copy(str(place)))
        worker.run(job.job_id, copy_audit.JOB_KIND)
        with self.database.transaction() as tx:
            return tx.first(its_job)

    def export(self, *options, **env):
        """Gives the file that it is saved in."""
        result = self.cli.run("audit", "export", *options, **env)
        assert result.exit_code == 0, result.output
        (path := Path("trail.jsonl")).write_bytes(result.stdout_bytes)
        return path

    def exported(self, *options):
        return [json.loads(line) for line in self.export(*options).read_text().splitlines()]

    def verify(self, *options, **env):
        result = self.cli.run("audit", "verify", "--json", *options, **env)
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        assert result.exit_code == (0 if report["ok"] else 1)
        return report

    def verify_file(self, path, *options):
        """As an auditor, who has neither the database nor a secret."""
        return self.verify(path, "--key", KEY, *options, DATABASE_URL=None, HITL_AUDIT_KEY=None)


def fault(report):
    return report["problem"] and (report["problem"]["kind"], report["problem"]["seq"])
