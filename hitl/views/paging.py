from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import InstrumentedAttribute

from hitl.errors import NotFound
from hitl.store.transaction import R, Tx


@dataclass(frozen=True)
class PageRequest:
    """One page of a list."""

    cursor: int | None = None
    limit: int = 50
    visible: Callable[[Tx, Any], sa.ColumnElement[bool]] | None = None
    """Gives, for a table, the condition for the rows that the reader may see."""

    def read(
        self, tx: Tx, rows: sa.Select[R], order: InstrumentedAttribute[int], *, newest_first: bool
    ) -> tuple[list[R], str | None]:
        """The page's rows, and the cursor of the next page."""
        if self.visible:
            rows = rows.where(self.visible(tx, order.class_))
        if self.cursor is not None:
            rows = rows.where(order < self.cursor if newest_first else order > self.cursor)
        found = tx.all(rows.order_by(order.desc() if newest_first else order).limit(self.limit + 1))
        page = found[: self.limit]
        return page, str(getattr(page[-1], order.key)) if len(found) > self.limit else None


def matching(table: type[R], tenant: str, **columns: Any) -> sa.Select[R]:
    """A tenant's rows, narrowed by each column for which a value is given."""
    given = {name: value for name, value in columns.items() if value is not None}
    return sa.select(table).filter_by(tenant=tenant, **given)


def require(tx: Tx, rows: sa.Select[R], what: str) -> R:
    row = tx.first(rows)
    if row is None:
        raise NotFound(f"There is no {what}.")
    return row
