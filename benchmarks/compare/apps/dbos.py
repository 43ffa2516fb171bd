"""An async agent loop that waits in `recv`."""

import asyncio
import threading
import time

import psycopg
from dbos import DBOS, DBOSClient, SetWorkflowID

from benchmarks.compare import conversation, ledger
from benchmarks.compare.sender import SENDERS, Sender

_A_DAY = 24 * 3600


@DBOS.step()
async def ask_model(messages):
    return conversation.next_reply(messages)


@DBOS.step()
async def look_up(call):
    return conversation.looked_up(call)


@DBOS.step()
async def refund():
    return ledger.refund(DBOS.workflow_id)


@DBOS.workflow()
async def support(given):
    messages = list(given)
    while len(messages) < 2 * conversation.TURNS:
        if len(messages) % 2:
            messages.append(await ask_model(messages))
        else:
            messages.append(await look_up(conversation.call_in(messages[-1])))
    if await DBOS.recv_async("decision", timeout_seconds=_A_DAY) == "approved":
        return await refund()


class Executor:
    def __init__(self, database_url, executor_id):
        config = {"name": "support", "system_database_url": database_url, "enable_otlp": False}
        DBOS(config=config | {"executor_id": executor_id, "log_level": "WARNING"})
        DBOS.launch()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever).start()

    def start(self, tickets, messages):
        """Each is given that many `messages`, or with None, all."""

        async def start_all():
            for ticket in tickets:
                given = conversation.conversation(ticket["seed"])[:messages]
                with SetWorkflowID(ticket["id"]):
                    await DBOS.start_workflow_async(support, given)

        asyncio.run_coroutine_threadsafe(start_all(), self._loop).result()


class Decisions(Sender):
    def __init__(self, database_url):
        super().__init__()
        self._client = DBOSClient(
            system_database_url=database_url, system_database_pool_size=SENDERS
        )
        self._connection = psycopg.connect(database_url, autocommit=True)

    def send(self, ticket):
        self._client.send(ticket["id"], "approved", "decision")

    def committed_at(self, tickets):
        return time.time() if self._all_have(tickets, "refund") else None

    def all_wait(self, tickets):
        """`recv` records its deadline as a sleep."""
        return self._all_have(tickets, "DBOS.sleep")

    def _all_have(self, tickets, step):
        found = self._connection.execute(
            "SELECT count(*) FROM dbos.operation_outputs"
            " WHERE workflow_uuid = ANY(%s) AND function_name = %s AND error IS NULL",
            [[ticket["id"] for ticket in tickets], step],
            prepare=False,
        )
        return found.fetchone()[0] == len(tickets)
