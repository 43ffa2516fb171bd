"""Reads a long result a batch at a time. psycopg2's own way needs it to have sent the BEGIN."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from hitl.store.ids import new_id
from hitl.store.tx import Tx

Query = sa.Select[*tuple[Any, ...]]


class _Declare(sa.Executable, sa.ClauseElement):
    inherit_cache = False

    def __init__(self, name: str, query: Query) -> None:
        self.name, self.query = name, query


@compiles(_Declare)
def _declaring(declare: _Declare, compiler: SQLCompiler, **options: Any) -> str:
    return f"DECLARE {declare.name} CURSOR FOR {compiler.process(declare.query, **options)}"


def in_batches(tx: Tx, query: Query, size: int) -> Iterator[Sequence[sa.Row[*tuple[Any, ...]]]]:
    name = new_id("cursor")
    tx.execute(_Declare(name, query))
    fetch = sa.text(f"FETCH {size:d} FROM {name}").columns(*query.selected_columns)
    while batch := tx.execute(fetch).all():
        yield batch
