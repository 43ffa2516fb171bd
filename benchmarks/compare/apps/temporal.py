"""The worker and the client of `temporal_workflow`."""

import asyncio
import threading

from temporalio import activity, worker
from temporalio.client import Client

from benchmarks.compare import conversation, ledger
from benchmarks.compare.apps.temporal_workflow import Support
from benchmarks.compare.sender import SENDERS, Sender

_QUEUE = "support"
_MORE_THAN_ANY_POOL = 1_000_000


@activity.defn
async def ask_model(place):
    seed, position = place
    return conversation.conversation(seed)[position]


@activity.defn
async def look_up(call):
    return conversation.looked_up(call)


@activity.defn
async def refund():
    return ledger.refund(activity.info().workflow_id)


class _Connection:
    """A client, and the event loop that it lives on."""

    def __init__(self, address):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever).start()
        self.client = self.run(Client.connect(address))

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def run_for_each(self, action, tickets):
        async def run_all():
            places = asyncio.Semaphore(2 * SENDERS)

            async def run_one(ticket):
                async with places:
                    return await action(ticket)

            return await asyncio.gather(*map(run_one, tickets))

        return self.run(run_all())


class Worker:
    def __init__(self, address):
        connection = _Connection(address)

        async def start():
            return await worker.Worker(
                connection.client,
                task_queue=_QUEUE,
                workflows=[Support],
                activities=[ask_model, look_up, refund],
                max_cached_workflows=_MORE_THAN_ANY_POOL,
            ).__aenter__()

        self._worker = connection.run(start())


class Signals(Sender):
    def __init__(self, address):
        super().__init__()
        self._connection = _Connection(address)
        self._handle = self._connection.client.get_workflow_handle

    def start(self, tickets, messages):
        """Each is given that many `messages`, or with None, all. Returns once all wait."""

        async def start(ticket):
            given = conversation.conversation(ticket["seed"])[:messages]
            handle = await self._connection.client.start_workflow(
                Support.run, given, id=ticket["id"], task_queue=_QUEUE
            )
            while not await handle.query(Support.waits):
                await asyncio.sleep(0.5)

        self._connection.run_for_each(start, tickets)

    def send(self, ticket):
        self._connection.run(self._handle(ticket["id"]).signal(Support.decide, "approved"))

    def committed_at(self, tickets):
        """By the server's record, so that asking is not part of the time."""

        async def closed_at(ticket):
            await self._handle(ticket["id"]).result()
            return (await self._handle(ticket["id"]).describe()).close_time.timestamp()

        # Those sent last are awaited alone, so as not to slow the others with hundreds of requests.
        self._connection.run_for_each(closed_at, tickets[-SENDERS:])
        return max(self._connection.run_for_each(closed_at, tickets))
