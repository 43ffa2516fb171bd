"""Moves a throwaway database's clock, which is the only clock that the engine reads."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from hitl.store.database import Database


class Clock:
    """It goes on ticking from wherever it is put."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._offset = timedelta(0)

    def now(self) -> datetime:
        with self._database.transaction() as tx:
            return tx.now

    def move_to(self, moment: datetime) -> None:
        with self._database.transaction() as tx:
            self._offset += moment.astimezone(UTC) - tx.now
            microseconds = self._offset // timedelta(microseconds=1)
            tx.execute(
                sa.text(
                    "CREATE OR REPLACE FUNCTION hitl.now() RETURNS timestamptz LANGUAGE sql STABLE "
                    f"AS $$ SELECT statement_timestamp() + interval '{microseconds} us' $$"
                )
            )
