"""A model that follows each workflow's script."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python
from structlog.contextvars import get_contextvars

from hitl.engine.converse import Usage
from hitl.loop import Reply, Unanswerable
from hitl.store.ids import new_id
from hitl.testing.script import Block, Scripted
from hitl.text import sendable_json, to_json

_CHARACTERS_PER_TOKEN = 4


class ScriptedModel:
    def __init__(self) -> None:
        self._scripts: dict[str, deque[list[Block]]] = defaultdict(deque)

    def extend(self, workflow_id: str, replies: Iterable[Scripted]) -> None:
        for reply in replies:
            blocks = list(reply) if isinstance(reply, list | tuple) else [reply]
            if not all(isinstance(block, Block) for block in blocks):
                raise TypeError(f"A reply is call(...), say(...) or a list of them, not {reply!r}.")
            self._scripts[workflow_id].append([each for each in blocks if isinstance(each, Block)])

    def __call__(self, request: dict[str, Any]) -> Reply:
        script = self._scripts[get_contextvars()["workflow_id"]]
        if not script:
            told = to_json(request["messages"][-1]["content"])
            raise Unanswerable(
                "The test has no reply left for the model", f"Add to `replies`. It was told: {told}"
            )
        blocks = [_on_the_wire(block) for block in script.popleft()]
        calls = any(block["type"] == "tool_use" for block in blocks)
        usage = Usage(input=_tokens(request), output=_tokens(blocks))
        return Reply(blocks, "tool_use" if calls else "end_turn", usage)


def _on_the_wire(block: Block) -> dict[str, Any]:
    fields: dict[str, Any] = sendable_json(to_jsonable_python(sendable_json(block.fields)))
    return fields | {"id": new_id("toolu")} if fields["type"] == "tool_use" else fields


def _tokens(value: object) -> int:
    return len(to_json(value)) // _CHARACTERS_PER_TOKEN + 1
