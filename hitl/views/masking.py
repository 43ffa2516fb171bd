"""Builds views, and masks every text in them unless its field is annotated otherwise.

The annotations are in `hitl.schemas.masking`. A `View` has no other constructor. A `Resource` has
one, since clients parse resources too, so the API and webhooks pass each to `require_masked`.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NoReturn,
    Self,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
)

from hitl import masks
from hitl.previews.fallback import PREVIEW_FAILED, build_or_fall_back
from hitl.schemas.masking import Masking
from hitl.schemas.resources import Resource
from hitl.store.tables import ApprovalRow, CallRow

T = TypeVar("T")
V = TypeVar("V", bound="View | Resource")
R = TypeVar("R", bound=Resource)

_CONTAINERS = (Union, UnionType, list, tuple, dict, set, frozenset)
_WITHOUT_TEXT = (Enum, int, float, datetime, NoneType)


class _ViewType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"Build a {cls.__name__} with `Masker.build`, which masks its text.")


class View(metaclass=_ViewType):
    """The base of the dataclasses that pages and channels show. Only a `Masker` can build one."""


@dataclass(frozen=True)
class Masker:
    """Masks one workflow's secrets and, after `for_call`, one call's sensitive params."""

    secrets: Collection[str]
    sensitive: Collection[str] | None = None

    @classmethod
    def for_params(cls, params: dict[str, Any], sensitive: Collection[str]) -> Self:
        """Returns a masker that knows only the secrets in these params."""
        return cls(masks.secrets_in(params, sensitive), sensitive)

    def for_call(self, call: CallRow | ApprovalRow) -> "Masker":
        return Masker(self.secrets, call.sensitive)

    def build(self, view: type[V], source: object = None, /, **values: Any) -> V:
        """Returns a masked `view`. A field that is not in `values` is read from `source`."""
        rules = _masking_by_field(cast(type, view))
        for name in rules.keys() - values.keys():
            # A row is not masked, so it cannot supply a premasked field.
            if hasattr(source, name) and rules[name] is not Masking.PREMASKED:
                values[name] = getattr(source, name)
        for name, value in values.items():
            rule = rules[name]
            if rule is Masking.TEXT:
                values[name] = masks.scrub(value, self.secrets)
            elif rule is Masking.PARAMS:
                values[name] = self.params(value)
            elif rule is Masking.NESTED:
                require_masked(value)
        built: V = type.__call__(view, **values)
        return _mark_masked(built)

    def text(self, value: T) -> T:
        """Masks the secrets in text or JSON. Use it before the text is cut or reformatted."""
        return masks.scrub(value, self.secrets)

    def params(self, params: dict[str, Any]) -> dict[str, Any]:
        if self.sensitive is None:
            raise TypeError("Params are masked by name, so call `Masker.for_call` first.")
        return masks.mask_params(params, self.sensitive)

    def preview(self, approval: ApprovalRow) -> dict[str, Any] | None:
        """Returns the approval's masked preview, or a notice if the preview cannot be read."""
        if (stored := approval.preview) is None:
            return None

        def masked_parts() -> dict[str, Any]:
            parts = {"before": None, "after": None, **stored, "summary": str(stored["summary"])}
            return {name: self.preview_part(approval, part) for name, part in parts.items()}

        notice = {"summary": PREVIEW_FAILED, "before": None, "after": None}
        return build_or_fall_back(masked_parts, notice)

    def preview_summary(self, approval: ApprovalRow) -> str:
        """Returns only the summary of `preview`, which is quicker to mask than the whole."""
        if not (stored := approval.preview):
            return ""
        return build_or_fall_back(
            lambda: str(self.preview_part(approval, stored["summary"])), PREVIEW_FAILED
        )

    def preview_part(self, approval: ApprovalRow, part: T) -> T:
        return masks.scrub_preview(part, self.secrets, approval.params, approval.sensitive)


def require_masked(value: T) -> T:
    """Returns `value`, or raises if it holds a resource with text that no `Masker` has built."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            require_masked(item)
    elif isinstance(value, Resource) and not hasattr(value, "__masked__"):
        for name, rule in _masking_by_field(type(value)).items():
            if rule in (Masking.TEXT, Masking.PARAMS):
                raise TypeError(f"{type(value).__name__}.{name} was not built by `Masker.build`.")
            if rule is Masking.NESTED:
                require_masked(getattr(value, name))
    return value


def without_fields(resource: R, *names: str) -> R:
    """Returns a copy of a masked resource with these fields set to None."""
    return _mark_masked(require_masked(resource).model_copy(update=dict.fromkeys(names)))


def _mark_masked(view: V) -> V:
    if isinstance(view, Resource):
        object.__setattr__(view, "__masked__", True)
    return view


@cache
def _masking_by_field(view: Any) -> dict[str, Masking]:
    if issubclass(view, Resource):
        hints = {name: field.rebuild_annotation() for name, field in view.model_fields.items()}
    else:
        hints = {field.name: field.type for field in fields(view)}
    rules = {}
    for name, hint in hints.items():
        found = set(_masking_in(hint)) or {Masking.VERBATIM}
        if len(found) > 1:
            raise TypeError(f"{view.__name__}.{name} mixes parts that are masked differently.")
        rules[name] = found.pop()
    return rules


def _masking_in(hint: Any) -> Iterator[Masking]:
    """Yields the masking that each part of a type needs. Raises for a type that it cannot mask."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        declared = [note for note in arguments if isinstance(note, Masking)]
        yield from declared or _masking_in(arguments[0])
    elif origin in _CONTAINERS:
        for argument in arguments:
            yield from _masking_in(argument)
    elif hint in (str, Any):
        yield Masking.TEXT
    elif isinstance(hint, TypeVar) or _is_subclass(hint, View, Resource):
        yield Masking.NESTED
    elif not (origin is Literal or hint is ... or _is_subclass(hint, *_WITHOUT_TEXT)):
        raise TypeError(f"A view cannot hold a {hint}, since its text would not be masked.")


def _is_subclass(hint: Any, *classes: type) -> bool:
    return isinstance(hint, type) and issubclass(hint, classes)
