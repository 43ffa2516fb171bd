from benchmarks.compare import apps, peers
from benchmarks.compare.contender import PROCESSES, Contender
from benchmarks.compare.sender import SENDERS
from hitl.embedded.ports import LOOPBACK, free_port

_APP = f"{apps.__name__}.langgraph"


class LangGraph(Contender):
    title = "LangGraph"
    setup = (
        f"{peers.VERSIONS['langgraph']} with `PostgresSaver` and its default durability, behind "
        f"Flask in {PROCESSES} gunicorn processes, with a saver for each thread. The request "
        "that brings the decision runs the tool. A turn is two nodes, each checkpointed. "
        "Storage is with `DeltaChannel` (beta), which is "
        "the smaller, and the pool is with a plain channel, which resumes in fewer queries."
    )

    def __init__(self, stage):
        super().__init__(stage)
        python, port = peers.python(), free_port()
        stage.remote(python, "langgraph:migrate", stage.database_url).close()
        server = stage.serve(
            port,
            *(python.with_name("gunicorn"), f"{_APP}:create_app()"),
            *(f"--bind={LOOPBACK}:{port}", f"--workers={PROCESSES}", f"--threads={SENDERS}"),
            *("--keep-alive=75", "--no-control-socket"),
        )
        self.pids = [server.pid]
        self.sender = stage.remote(python, "langgraph_sender:Requests", port)

    def walk(self, seeds):
        return self._start(self.tickets(seeds), "Deltas", messages=1)

    def pause(self, number):
        return self._start(self.pool_tickets(number), "Whole", messages=None)

    def _start(self, tickets, graph, messages):
        tickets = [ticket | {"graph": graph} for ticket in tickets]
        self.sender.start(tickets, messages)
        return tickets
