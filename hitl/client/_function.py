"""A plain function as a tool: its arguments as params, and approved params as its arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError
from pydantic_core import to_jsonable_python

from hitl.app.params import Params
from hitl.client import errors
from hitl.errors import DefinitionError, InvalidParams


@dataclass(frozen=True)
class Asked:
    """The arguments of one call."""

    params: dict[str, Any]
    receiver: Any
    """A method's `self` or `cls`. It stays in this process."""


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError("it is a generator. Return one result")
        try:
            self._signature = inspect.signature(function, eval_str=True)
        except NameError as error:
            raise DefinitionError(f"an annotation cannot be resolved: {error}") from None
        parameters = list(self._signature.parameters.values())
        self.is_method = bool(parameters) and parameters[0].name in ("self", "cls")
        self._receiver = parameters.pop(0).name if self.is_method else ""
        try:
            self.params = Params([_as_one_param(each) for each in parameters], {})
        except PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise DefinitionError(f"a param's type cannot be sent as JSON. {cause}") from None

    def asked(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Asked:
        given = dict(self._signature.bind(*args, **kwargs).arguments)
        receiver = given.pop(self._receiver, None)
        try:
            meant = self.params.arguments(given)
            params = self.params.normalise(to_jsonable_python(given))
            sent = self.params.arguments(params)
        except (InvalidParams, ValueError) as error:
            raise errors.InvalidParams(f"The params are not valid. {error}.") from None
        if changed := [name for name in sent if sent[name] != meant[name]]:
            raise errors.InvalidParams(
                f"`{changed[0]}` changes when it is written as JSON and read again. "
                "Annotate it with a type that does not."
            )
        return Asked(params, receiver)

    def apply(self, callee: Callable[..., Any], asked: Asked) -> Callable[[], Any]:
        """`callee` takes what the function takes. This raises if the params do not fit."""
        arguments = {self._receiver: asked.receiver} | self.params.arguments(asked.params)
        bound = self._signature.bind_partial()
        bound.arguments.update(arguments)
        return lambda: callee(*bound.args, **bound.kwargs)


def _as_one_param(parameter: inspect.Parameter) -> inspect.Parameter:
    """`*rows` is a list named `rows`, and `**options` an object named `options`."""
    kind: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = parameter.default
    if parameter.kind is parameter.VAR_POSITIONAL:
        kind, default = list[kind], []
    elif parameter.kind is parameter.VAR_KEYWORD:
        kind, default = dict[str, kind], {}
    elif default is None:
        kind = kind | None
    return parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=kind, default=default)
