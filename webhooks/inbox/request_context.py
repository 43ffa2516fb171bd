"""What every page starts with."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

from flask import g, request
from pydantic import BaseModel, Field, ValidationError
from werkzeug.exceptions import BadRequest

from hitl.audit import Actor
from hitl.store.transaction import Tx
from hitl.views.access import Viewer, viewer

from ..service import service
from .signin import current_visitor

SEARCH_CHARS = 200


@contextmanager
def snapshot() -> Iterator[Tx]:
    with service().engine.database.snapshot() as tx:
        g.now = tx.now
        yield tx


@contextmanager
def viewer_snapshot() -> Iterator[tuple[Tx, Viewer]]:
    """For a view that is `signed_in`."""
    email = current_actor().name
    with snapshot() as tx:
        g.viewer = viewer(tx, service().engine.policies, email)
        yield tx, g.viewer


def current_actor() -> Actor:
    who = current_visitor()
    assert who, "The view is not `signed_in`."
    return who.actor


class ListQuery(BaseModel, frozen=True):
    """A list's filters, from its address."""

    q: Annotated[str, Field(max_length=SEARCH_CHARS)] = ""
    page: Annotated[int, Field(ge=1, le=100_000)] = 1

    @classmethod
    def read(cls) -> Self:
        try:
            return cls.model_validate({name: text for name, text in request.args.items() if text})
        except ValidationError as error:
            problem = error.errors()[0]
            raise BadRequest(
                f"Its `{problem['loc'][0]}` cannot be used. {problem['msg']}."
            ) from None

    def but(self, **changes: Any) -> dict[str, Any]:
        """The arguments of another page of the same list."""
        return self.model_copy(update=changes).model_dump(mode="json", exclude_defaults=True)
