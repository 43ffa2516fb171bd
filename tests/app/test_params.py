from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from hitl import App, limits
from hitl.errors import InvalidParams


class Line(BaseModel):
    sku: str
    weight: float = 1.0


@dataclass
class Address:
    city: str


class Speed(Enum):
    SLOW = "slow"


def params_taking(annotation):
    def tool(value):
        """Take a value."""

    tool.__annotations__["value"] = annotation
    return App().tool(risk_tier="low")(tool).params


@pytest.mark.parametrize(
    ("annotation", "sent", "normal", "argument"),
    [
        (int, "8000", 8000, 8000),
        (int, 8000.0, 8000, 8000),
        (Decimal, "80.10", "80.10", Decimal("80.10")),
        (date, "2026-01-31", "2026-01-31", date(2026, 1, 31)),
        (Speed, "slow", "slow", Speed.SLOW),
        (list[Line], [{"sku": "a"}], [{"sku": "a", "weight": 1.0}], [Line(sku="a")]),
        (Address, {"city": "Oslo"}, {"city": "Oslo"}, Address("Oslo")),
        (str, "a\0b", "a\0b", "a\0b"),
    ],
)
def test_the_tool_gets_the_value_that_the_policy_saw(annotation, sent, normal, argument):
    params = params_taking(annotation)

    assert params.normalise({"value": sent}) == {"value": normal}
    assert params.arguments({"value": normal}) == {"value": argument}


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("annotation", "sent", "path"),
    [
        (int, {}, "value"),
        (int, {"value": None}, "value"),
        (int, {"value": [1]}, "value"),
        (int, {"value": 1, "other": 1}, "other"),
        (int, [1], "params"),
        (float, {"value": "nan"}, "value"),
        (float, {"value": "1e999"}, "value"),
        (Decimal, {"value": "NaN"}, "value"),
        (Line, {"value": {"sku": "a", "weight": "nan"}}, "params"),
        (Line, {"value": {"sku": "a", "colour": "red"}}, "value.colour"),
        (Annotated[int, Field(gt=0)], {"value": -1}, "value"),
        (Annotated[int, AfterValidator(lambda n: 1 // n)], {"value": 0}, "params"),
        (Any, {"value": nested(limits.JSON_DEPTH + 1)}, "params"),
        (str, {"value": "x" * limits.PARAMS_BYTES}, "params"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_params_that_do_not_fit_are_refused_by_name(annotation, sent, path):
    with pytest.raises(InvalidParams) as refusal:
        params_taking(annotation).normalise(sent)

    assert list(refusal.value.problems) == [path]


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [(SecretStr, "abc"), (Annotated[int, AfterValidator(lambda n: n * 2)], 1)],
)
def test_a_value_that_would_run_as_other_than_it_was_shown_is_refused(annotation, sent):
    with pytest.raises(InvalidParams, match="change when written as JSON"):
        params_taking(annotation).normalise({"value": sent})


def test_defaults_are_filled_in_and_any_name_will_do():
    @App().tool(risk_tier="low")
    def export(schema: str, json: bool = True, copy: int = Field(2, gt=0)):
        """Export a schema."""

    assert export.params.normalise({"schema": "s"}) == {"schema": "s", "json": True, "copy": 2}
