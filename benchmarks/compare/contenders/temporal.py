import sqlite3
from contextlib import closing

from benchmarks.compare import peers
from benchmarks.compare.contender import PROCESSES, Contender
from hitl.embedded.binaries import cache_dir, ensure_installed
from hitl.embedded.ports import LOOPBACK, free_port

_CLI = "1.7.0"


class Temporal(Contender):
    title = "Temporal (dev server, SQLite)"
    setup = (
        f"SDK {peers.VERSIONS['temporalio']} and the development server of CLI {_CLI}, on SQLite "
        "with a write-ahead log and fsync. **This is not its production set-up**, and not on the "
        "PostgreSQL that the others use: conda-forge has no other server. "
        f"{PROCESSES} workers cache the whole pool, which spends memory to save replays, and tools "
        "are local activities. A decision is a signal from its client, with no HTTP."
    )

    def __init__(self, stage):
        super().__init__(stage)
        program = ensure_installed(cache_dir() / f"temporalio-cli-{_CLI}", f"temporalio-cli={_CLI}")
        python, port = peers.python(), free_port()
        self._file = stage.folder / "temporal.db"
        server = stage.serve(
            port,
            *(program / "temporal", "server", "start-dev", "--headless", "--log-level=error"),
            *(f"--ip={LOOPBACK}", f"--port={port}", f"--db-filename={self._file}"),
            *("--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"),
            "--dynamic-config-value=frontend.enableServerVersionCheck=false",
            "--dynamic-config-value=system.enableActivityEagerExecution=true",
        )
        address = f"{LOOPBACK}:{port}"
        workers = [stage.remote(python, "temporal:Worker", address) for _ in range(PROCESSES)]
        self.pids = [server.pid, *(worker.pid for worker in workers)]
        self.sender = stage.remote(python, "temporal:Signals", address)

    def walk(self, seeds):
        return self._start(self.tickets(seeds), messages=1)

    def pause(self, number):
        return self._start(self.pool_tickets(number), messages=None)

    def stored(self):
        compacted = self.stage.folder / "compacted.db"
        compacted.unlink(missing_ok=True)
        with closing(sqlite3.connect(self._file)) as database:
            database.execute("VACUUM INTO ?", [str(compacted)])
        return {"stored_kb": compacted.stat().st_size}

    def _start(self, tickets, messages):
        self.sender.start(tickets, messages)
        return tickets
