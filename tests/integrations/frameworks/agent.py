"""A PydanticAI agent with a scripted model.

As a program, it resumes the history on its input, and prints the last answer and what ran.
"""

import asyncio
import json
import sys
from datetime import date
from typing import Annotated

from pydantic import AfterValidator, TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from hitl.client import Client
from hitl.integrations.pydantic_ai import Gate, ask_again

Paused = TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests])


def call(name="refund", id="call_0", **args):
    return name, json.dumps(args or {"cents": 900}), id


def scripted(*turns):
    """Makes each turn's calls, and then says what it was told."""

    async def reply(messages, info):
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if turn < len(turns):
            calls = [ToolCallPart(*each) for each in turns[turn]]
            return ModelResponse([TextPart("The parcel was lost."), *calls])
        parts = [part for message in messages for part in message.parts]
        told = [part.model_response_str() for part in parts if isinstance(part, ToolReturnPart)]
        return ModelResponse([TextPart("|".join(told))])

    return FunctionModel(reply)


def even(cents):
    if cents % 2:
        raise ValueError("must be even")
    return cents


class Shop:
    def __init__(self, *turns, beside=(), toolsets=(), **options):
        self.ran, self.during = [], lambda: None
        self.agent = Agent(
            scripted(*turns),
            output_type=[str, DeferredToolRequests],
            toolsets=toolsets,
            capabilities=[Gate(Client(retries=0), **options), *beside],
        )

        @self.agent.tool_plain
        def refund(cents: Annotated[int, AfterValidator(even)], card: str = ""):
            self.ran.append(cents)
            self.during()
            return f"Refunded {cents}."

        @self.agent.tool_plain
        def book(day: date):
            return {"weekday": day.isoweekday()}

        @self.agent.tool_plain
        def lookup(order: str):
            self.ran.append(order)
            return f"Found {order}."

    @property
    def saved(self):
        """The tools hold this object, and a name like `history` keeps it out of their target."""
        return self._history

    def start(self, **options):
        return self._ended(self.agent.run("Help.", conversation_id="ticket-7", **options))

    def resume(self, saved=None, results=None):
        history, requests = Paused.validate_json(saved or self.saved)
        results = results or ask_again(requests)
        return self._ended(self.agent.run(message_history=history, deferred_tool_results=results))

    def _ended(self, run):
        """The model's last words, or else the calls that the run waits for."""
        result = asyncio.run(run)
        if isinstance(result.output, str):
            return result.output
        self._history = Paused.dump_json((result.all_messages(), result.output))
        return [each["hitl"] for each in result.output.metadata.values()]


if __name__ == "__main__":
    shop = Shop([call()])
    print(json.dumps([shop.resume(sys.stdin.read()), shop.ran]))
