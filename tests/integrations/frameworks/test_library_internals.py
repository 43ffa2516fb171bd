"""The private names of other libraries that hitl relies on. These fail when a library moves one."""

import anyio
import pytest
import sqlalchemy as sa
from langchain_core.tools import BaseTool
from pydantic import BaseModel, ValidationError, create_model
from pydantic_ai import FunctionToolset, RunContext, RunUsage
from pydantic_ai.models.test import TestModel as Model
from pydantic_ai.toolsets import CombinedToolset
from sqlalchemy.orm import Session

from hitl.integrations.langgraph._run_guard import _raised_by_input_parsing


class Refund(BaseTool):
    name: str = "refund"
    description: str = "Refunds an order."
    args_schema: type[BaseModel] = create_model("Args", cents=int)

    def _run(self, cents: int):
        raise ValidationError.from_exception_data("Receipt", [])


@pytest.mark.parametrize(("cents", "is_parsing"), [("many", True), (5, False)])
def test_langchain_parses_input_in_parse_input_and_runs_a_tool_in_run(cents, is_parsing):
    with pytest.raises(ValidationError) as raised:
        Refund().invoke({"cents": cents})

    assert _raised_by_input_parsing(raised.value) == is_parsing


def test_a_combined_pydantic_ai_tool_leads_back_to_its_function():
    def refund(cents: int): ...

    toolset = FunctionToolset([refund])
    context = RunContext(deps=None, model=Model(), usage=RunUsage())
    tool = anyio.run(CombinedToolset([toolset]).get_tools, context)["refund"]

    assert tool.source_toolset is toolset
    assert tool.source_tool.call_func.__self__.function is refund


def test_sqlalchemy_keeps_its_transactions_in_the_attributes_that_targets_skip():
    with Session(sa.create_engine("sqlite://")) as session, session.begin_nested():
        assert {"_transaction", "_nested_transaction"} <= vars(session).keys()
