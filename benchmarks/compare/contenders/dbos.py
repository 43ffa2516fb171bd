from concurrent.futures import ThreadPoolExecutor

from benchmarks.compare import peers
from benchmarks.compare.contender import PROCESSES, Contender
from benchmarks.compare.sender import poll


class Dbos(Contender):
    title = "DBOS"
    setup = (
        f"{peers.VERSIONS['dbos']}, with async workflows that wait in `recv`, shared among "
        f"{PROCESSES} executor processes that use LISTEN. A decision is `DBOSClient.send`, "
        "straight to the database, with no HTTP. Its suspend mode, which frees the memory of a "
        "waiting workflow, needs an enterprise licence and is not measured."
    )

    def __init__(self, stage):
        super().__init__(stage)
        python = peers.python()
        self._executors = [
            stage.remote(python, "dbos:Executor", stage.database_url, f"executor-{number}")
            for number in range(PROCESSES)
        ]
        self.pids = [executor.pid for executor in self._executors]
        self.sender = stage.remote(python, "dbos:Decisions", stage.database_url)

    def walk(self, seeds):
        return self._start(self.tickets(seeds), messages=1)

    def pause(self, number):
        return self._start(self.pool_tickets(number), messages=None)

    def _start(self, tickets, messages):
        def start_share(number):
            self._executors[number].start(tickets[number::PROCESSES], messages)

        with ThreadPoolExecutor(PROCESSES) as threads:
            list(threads.map(start_share, range(PROCESSES)))
        poll(lambda: self.sender.all_wait(tickets), "every workflow to wait", pause=0.1)
        return tickets
