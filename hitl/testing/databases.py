"""Creates temporary databases for tests, by copying a template that is migrated only once."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import sqlalchemy as sa

from hitl.store import schema
from hitl.store.database import Database, translate_outages
from hitl.store.ids import new_id


class Databases:
    def __init__(self, server_url: str) -> None:
        self._server = Database(server_url, connections=1)
        self._template = new_id("hitl_test")
        self._run(f"CREATE DATABASE {self._template} TEMPLATE template0 ENCODING 'UTF8'")
        with closing(Database(self._url(self._template))) as database:
            schema.migrate(database)

    @contextmanager
    def fresh(self, *, migrated: bool = True) -> Iterator[str]:
        """Creates a database, yields its URL, and drops it afterwards."""
        name = new_id("hitl_test")
        self._run(f"CREATE DATABASE {name} TEMPLATE {self._template if migrated else 'template0'}")
        try:
            yield self._url(name)
        finally:
            self._run(f"DROP DATABASE {name} WITH (FORCE)")

    def close(self) -> None:
        self._run(f"DROP DATABASE {self._template} WITH (FORCE)")
        self._server.close()

    def _url(self, name: str) -> str:
        url = self._server.engine.url.set(drivername="postgresql", database=name)
        return url.render_as_string(hide_password=False)

    def _run(self, statement: str) -> None:
        with translate_outages(), self._server.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").execute(sa.text(statement))
