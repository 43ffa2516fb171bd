from collections.abc import Collection
from typing import TypeVar

from hitl import masks
from hitl.schemas.resources import Resource

R = TypeVar("R", bound=Resource)


def scrubbed(resource: R, secrets: Collection[str], *fields: str) -> R:
    masked = {name: masks.scrub(getattr(resource, name), secrets) for name in fields}
    return resource.model_copy(update=masked)
