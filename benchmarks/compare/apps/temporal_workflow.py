"""An agent loop that waits for a signal. The sandbox runs this file anew for each workflow."""

from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from benchmarks.compare import conversation

_TIMEOUT = {"start_to_close_timeout": timedelta(minutes=1)}


@workflow.defn
class Support:
    def __init__(self):
        self._waits = False
        self._decision = None

    @workflow.run
    async def run(self, messages):
        seed = conversation.seed_of(messages)
        while len(messages) < 2 * conversation.TURNS:
            if len(messages) % 2:
                # Not the messages, or the history would hold them all again at every turn.
                step = workflow.execute_activity("ask_model", [seed, len(messages)], **_TIMEOUT)
            else:
                call = conversation.call_in(messages[-1])
                step = workflow.execute_local_activity("look_up", call, **_TIMEOUT)
            messages.append(await step)
        self._waits = True
        await workflow.wait_condition(lambda: self._decision is not None)
        if self._decision == "approved":
            return await workflow.execute_local_activity("refund", **_TIMEOUT)

    @workflow.signal
    def decide(self, decision):
        self._decision = decision

    @workflow.query
    def waits(self):
        return self._waits
