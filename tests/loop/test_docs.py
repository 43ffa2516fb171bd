import inspect
from typing import get_args

import pytest
from anthropic.types import StopReason

from hitl import App, limits
from hitl.jobs import MAX_DELAYS
from hitl.loop.turn import MAX_CONTINUATIONS, MAX_DISCARDS
from hitl.policy import Policies
from tests.docs import pages
from tests.loop.support import approve, start
from tests.support.fakes.anthropic import reply, tool_use

PAGE = "docs/guides/agents.md"
EXAMPLE = f"{PAGE}#a-complete-example"


@pytest.fixture
def policies(tmp_path):
    """The example's own policy, which `deploy` then uses."""
    (policy,) = pages.blocks(EXAMPLE, "toml")
    path = tmp_path / "policy.toml"
    path.write_text(policy)
    return Policies(path)


def test_the_example_agent_pauses_and_refunds(deploy, claude):
    (example,) = pages.blocks(EXAMPLE, "python")
    names = {}
    exec(example, names)
    claude.script(reply(tool_use("refund", order_id="A-100", cents=8000)), reply("Done"))
    system = deploy(app=names["app"])

    assert approve(system, start(system)).calls[0].result == {"refunded": 8000}


def test_the_page_has_every_option_with_its_default_and_every_stop_reason():
    page = pages.read(PAGE)

    for option in inspect.signature(App.agent).parameters.values():
        if option.kind is option.KEYWORD_ONLY:
            assert f"| `{option.name}` | `{option.default!r}` |".replace("'", '"') in page
    for reason in get_args(StopReason):
        assert f"`{reason}`" in page


def test_the_pages_figures_are_those_in_force():
    page = " ".join(pages.read(PAGE).split())

    assert f"continued, up to {MAX_CONTINUATIONS} times" in page
    assert f"asked again up to {MAX_DISCARDS} times" in page
    assert f"After {MAX_DELAYS} waits" in page
    assert f"past {limits.RESULT_CHARS:,} characters" in page
