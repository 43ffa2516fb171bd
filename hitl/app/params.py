"""A tool's params: their schema, read from its signature, and their one normal form."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from hitl import limits
from hitl.errors import DefinitionError, InvalidParams
from hitl.schemas.requests import validation_problems
from hitl.text import is_too_deep, to_json

_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=True)


class Params:
    def __init__(self, parameters: list[inspect.Parameter], descriptions: Mapping[str, str]):
        self.names = tuple(parameter.name for parameter in parameters)
        # Fields go by alias, so that a param may be called `json`, `copy` or `schema`.
        fields: dict[str, Any] = {
            f"field_{position}": _field(parameter, descriptions.get(parameter.name))
            for position, parameter in enumerate(parameters)
        }
        self._model: type[BaseModel] = create_model("Params", __config__=_STRICT, **fields)
        self.schema = self._model.model_json_schema(schema_generator=_SchemaForModels)
        del self.schema["title"]

    def normalise(self, params: Any) -> dict[str, Any]:
        """The JSON that policy, reviewers, the audit and the tool all get."""
        check_size(params)
        validated = self._validate(params)
        try:
            normal: dict[str, Any] = json.loads(
                to_json(validated.model_dump(mode="json", by_alias=True, round_trip=True))
            )
        except ValueError:
            raise InvalidParams({"params": "Every number must be finite"}) from None
        check_size(normal)
        if self._validate(normal) != validated:
            raise InvalidParams({"params": "They change when written as JSON and read again"})
        return normal

    def arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Normal params as the Python values that the function's annotations name."""
        values = (value for _, value in self._validate(params))
        return dict(zip(self.names, values, strict=True))

    def _validate(self, params: Any) -> BaseModel:
        try:
            return self._model.model_validate(params, extra="forbid")
        except ValidationError as error:
            raise InvalidParams(validation_problems(error, whole="params")) from None
        except Exception as error:  # pydantic lets a validator's own mistakes through
            raise InvalidParams({"params": f"Checking them raised {error!r}"}) from error


def check_size(params: Any) -> None:
    if is_too_deep(params):
        raise InvalidParams({"params": f"Must be nested at most {limits.JSON_DEPTH} levels deep"})
    if len(to_json(params).encode()) > limits.PARAMS_BYTES:
        raise InvalidParams({"params": f"Must be at most {limits.PARAMS_BYTES:,} bytes of JSON"})


def parameters_of(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError as error:
        raise DefinitionError(f"an annotation cannot be resolved: {error}") from None
    for parameter in signature.parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DefinitionError(f"`{parameter}` cannot be passed by name. List each parameter")
        yield parameter


def _field(parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    name, annotation, default = parameter.name, parameter.annotation, parameter.default
    if annotation is parameter.empty:
        raise DefinitionError(f"`{name}` has no type. Annotate it, like `{name}: str`")
    if default is parameter.empty:
        default = ...
    elif not isinstance(default, FieldInfo):
        try:
            TypeAdapter(annotation).validate_python(default)
        except ValidationError:
            raise DefinitionError(f"the default of `{name}` does not fit its type") from None
    about = Field(alias=name, description=description) if description else Field(alias=name)
    return Annotated[annotation, about], default


class _SchemaForModels(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def set_schema(self, schema: Any) -> Any:
        # A set has no order, so two processes would not agree on its normal form.
        raise DefinitionError("a param is a set. Use a list")

    frozenset_schema = set_schema
