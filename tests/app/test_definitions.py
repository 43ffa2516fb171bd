import asyncio
import socket
from typing import Literal

import pytest

import hitl
from hitl import App, ToolContext
from hitl.app import ToolPart
from hitl.errors import DefinitionError

CONTEXT = ToolContext(idempotency_key="key", workflow_id="wf", call_id="call")


@pytest.fixture
def app():
    return App()


def test_every_public_name_can_be_imported():
    assert [getattr(hitl, name).__name__ for name in hitl.__all__] == hitl.__all__


def test_the_signature_is_the_schema_and_the_docstring_the_description(app):
    @app.tool(risk_tier="Medium")
    def refund(ctx: ToolContext, order_id: str, cents: int, to: Literal["card", "gift"] = "card"):
        """Refund part of an order.

        It cannot be undone.

        Args:
            order_id: Like A-100.
        """

    assert refund.definition == {
        "name": "refund",
        "description": "Refund part of an order.\n\nIt cannot be undone.",
        "input_schema": {
            "type": "object",
            "additionalProperties": False,
            "required": ["order_id", "cents"],
            "properties": {
                "order_id": {"type": "string", "description": "Like A-100."},
                "cents": {"type": "integer"},
                "to": {"type": "string", "enum": ["card", "gift"], "default": "card"},
            },
        },
    }


def test_a_tool_stays_callable_as_a_plain_function(app):
    @app.tool(risk_tier="low")
    def double(n: int) -> int:
        """Double it."""
        return 2 * n

    @app.tool(risk_tier="low")
    async def triple(n: int) -> int:
        """Triple it."""
        return 3 * n

    assert (double(2), asyncio.run(triple(2))) == (4, 6)
    assert (double.__name__, double.__doc__) == ("double", "Double it.")


def test_async_tools_share_one_event_loop_and_get_the_context(app):
    @app.tool(risk_tier="low")
    async def whoami(context: ToolContext):
        """Say which call this is."""
        return context.idempotency_key, asyncio.get_running_loop()

    first, second = (whoami.invoke(CONTEXT, {}, ToolPart.TOOL) for _ in range(2))

    assert first == second
    assert first[0] == "key"


def no_docstring(n: int):
    pass


def no_type(n):
    """Do it."""


def star_args(*names: str):
    """Do it."""


def generator(n: int):
    """Do it."""
    yield n


def bad_default(n: int = "many"):
    """Do it."""


def unordered(names: set[str]):
    """Do it."""


def not_json(connection: socket.socket):
    """Do it."""


def unresolved(order: "Missing"):  # noqa: F821
    """Do it."""


def rückgabe(n: int):
    """Do it."""


def sound(n: int):
    """Do it."""


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (no_docstring, {}, "no docstring"),
        (no_type, {}, "`n` has no type"),
        (star_args, {}, "cannot be passed by name"),
        (generator, {}, "generator"),
        (bad_default, {}, "default of `n`"),
        (unordered, {}, "Use a list"),
        (not_json, {}, "cannot be sent as JSON"),
        (unresolved, {}, "Missing"),
        (rückgabe, {}, "ASCII"),
        (sound, {"risk_tier": None}, "`risk_tier` must be"),
        (sound, {"risk_tier": "hihg"}, "not 'hihg'"),
        (sound, {"timeout": 0}, "`timeout`"),
        (sound, {"timeout": "30s"}, "`timeout`"),
        (sound, {"timeout": float("nan")}, "`timeout`"),
        (sound, {"idempotent": "no"}, "`idempotent`"),
    ],
)
def test_a_mistake_in_a_tool_names_it(app, function, options, complaint):
    with pytest.raises(DefinitionError, match=f"^Tool `{function.__name__}`: .*{complaint}"):
        app.tool(**{"risk_tier": "low"} | options)(function)


def test_the_bare_decorator_asks_for_a_tier(app):
    with pytest.raises(DefinitionError, match="Tool `sound`: give it a tier"):
        app.tool(sound)


def test_a_name_is_defined_once(app):
    app.tool(risk_tier="high")(sound)
    app.agent("support")

    with pytest.raises(DefinitionError, match="Tool `sound` is defined twice"):
        app.tool(risk_tier="low")(sound)
    with pytest.raises(DefinitionError, match="Agent `support` is defined twice"):
        app.agent("support")


def test_a_reconcile_hook_takes_the_tools_params(app):
    tool = app.tool(risk_tier="high")(sound)

    with pytest.raises(DefinitionError, match=r"`sound`, its reconcile hook: it must take \(n\)"):
        tool.reconcile(lambda ctx, m: None)
    tool.reconcile(lambda ctx, n: {"found": n, "key": ctx.idempotency_key})

    assert tool.invoke(CONTEXT, {"n": 3}, ToolPart.RECONCILE) == {"found": 3, "key": "key"}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tools": [sound]}, "`sound` is not a tool of this app"),
        ({"tools": [App().tool(risk_tier="low")(sound)]}, "`sound` is not a tool of this app"),
        ({"tools": ["sound"]}, "list the function itself"),
        ({"max_turns": 0}, "`max_turns`"),
        ({"model": ""}, "`model`"),
    ],
)
def test_a_mistake_in_an_agent_names_it(app, options, complaint):
    with pytest.raises(DefinitionError, match=f"^Agent `support`: .*{complaint}"):
        app.agent("support", **options)
