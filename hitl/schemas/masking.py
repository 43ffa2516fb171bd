"""The annotations that exempt a field of a view from the masking that all text gets by default."""

from enum import Enum, auto
from typing import Annotated, Any, TypeVar

T = TypeVar("T")


class Masking(Enum):
    """What `hitl.views.masking.Masker` does with a field."""

    TEXT = auto()
    NESTED = auto()
    VERBATIM = auto()
    PARAMS = auto()
    PREMASKED = auto()


Verbatim = Annotated[T, Masking.VERBATIM]
"""A field that cannot quote a secret, such as an id, an address, a name or hitl's own words."""

Params = Annotated[dict[str, Any], Masking.PARAMS]
"""A call's params. The sensitive ones are masked by name, and the others are shown exactly."""

Premasked = Annotated[T, Masking.PREMASKED]
"""A field that mixes exact params with free text, so that its parts are masked one by one."""
