"""Selects a tenant's rows, and reads them one page at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import InstrumentedAttribute

from hitl.errors import NotFound
from hitl.store.transaction import R, Tx


@dataclass(frozen=True)
class PageRequest:
    cursor: int | None = None
    limit: int = 50
    visible: Callable[[Tx, Any], sa.ColumnElement[bool]] | None = None
    """Takes a table, and returns a condition for the rows that the reader may see."""

    def read(
        self, tx: Tx, query: sa.Select[R], order: InstrumentedAttribute[int], *, newest_first: bool
    ) -> tuple[list[R], str | None]:
        """Returns the page's rows, and the cursor of the next page."""
        if self.visible:
            query = query.where(self.visible(tx, order.class_))
        if self.cursor is not None:
            query = query.where(order < self.cursor if newest_first else order > self.cursor)
        rows = tx.all(query.order_by(order.desc() if newest_first else order).limit(self.limit + 1))
        page = rows[: self.limit]
        return page, str(getattr(page[-1], order.key)) if len(rows) > self.limit else None


def matching(table: type[R], tenant: str, **columns: Any) -> sa.Select[R]:
    """Selects a tenant's rows that have these values. A value of None matches every row."""
    given = {name: value for name, value in columns.items() if value is not None}
    return sa.select(table).filter_by(tenant=tenant, **given)


def require(tx: Tx, query: sa.Select[R], description: str) -> R:
    """Returns the query's first row, or raises `NotFound`."""
    if (row := tx.first(query)) is None:
        raise NotFound(f"There is no {description}.")
    return row
