"""How long `hitl policy backtest` takes over many recorded calls, from start to exit."""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from hitl.embedded.servers import run_postgres
from hitl.policy import Policies
from hitl.runtime.wiring import build_engine
from hitl.store import schema
from hitl.store.database import DEFAULT_LEASE, Database
from hitl.store.tables import CallRow
from hitl.testing import Harness, call, say
from tests.support.apps import ledger

CALLS = 100_000
TARGET_SECONDS = 60
TODAY = Path(ledger.__file__).with_suffix(".toml")
TOTAL = """
[tools]
pay = "medium"

[[rules]]
name = "daily-total"
tool = "pay"
total = { of = "params.cents", per = "params.account", within = "24h", over = 50000 }
"""

_VARIED = {
    "call_id": "'call_' || n",
    "position": "n",
    "idempotency_key": "'key_' || n",
    "params": "json_build_object('account', 'A-' || n % 1000, 'cents', n * 37 % 10000)",
    "created_at": "created_at - n * interval '1 minute'",
}


def record_calls(database):
    """One that the engine made, and copies of it a minute apart."""
    harness = Harness(build_engine(database, ledger.app, Policies(TODAY), DEFAULT_LEASE))
    harness.start("teller", "Pay", replies=[call("pay", account="A-0", cents=1), say("Done")])
    names = [column.name for column in CallRow.__table__.columns if column.name != "seq"]
    copies = f"""
        INSERT INTO hitl.calls ({", ".join(names)})
        SELECT {", ".join(_VARIED.get(name, name) for name in names)}
        FROM hitl.calls, generate_series(1, {CALLS - 1}) AS n
    """
    with database.transaction() as tx:
        tx.execute(sa.text(copies))


def main():
    with TemporaryDirectory() as folder, run_postgres(durable=False) as server:
        os.chdir(folder)
        with closing(Database(server.url)) as database:
            schema.migrate(database)
            record_calls(database)
        Path("candidate.toml").write_text(TODAY.read_text() + TOTAL)
        settings = {"DATABASE_URL": server.url, "HITL_POLICY": str(TODAY), "HITL_APP": ""}
        command = [sys.executable, "-m", "hitl", "policy", "backtest", "candidate.toml"]
        began = time.perf_counter()
        subprocess.run(command, env=os.environ | settings, check=True)
        seconds = time.perf_counter() - began
    print(f"{CALLS:,} calls in {seconds:.1f} s (target: under {TARGET_SECONDS} s)")
    return 0 if seconds < TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
