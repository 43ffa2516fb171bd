"""Reads the statements that are no query: CREATE, ALTER, DROP, TRUNCATE and a transaction's own."""

from collections.abc import Iterator

from hitl.previews.sql import tables
from hitl.previews.sql.cursor import Cursor, NotUnderstood
from hitl.previews.sql.steps import DropTable, Step

_OBJECTS = (
    *("TABLE", "INDEX", "VIEW", "MATERIALIZED VIEW", "SEQUENCE", "TYPE", "DOMAIN", "SCHEMA"),
    *("DATABASE", "EXTENSION", "FUNCTION", "PROCEDURE", "TRIGGER", "POLICY", "ROLE", "USER"),
)
_HARMLESS_SETTINGS = ("LOCK_TIMEOUT", "STATEMENT_TIMEOUT")


def steps(at: Cursor) -> Iterator[Step]:
    if at.take("ALTER TABLE"):
        yield from tables.alter(at)
    elif at.take("CREATE"):
        yield _create(at)
    elif at.take("DROP"):
        yield from _drop(at)
    elif at.take("TRUNCATE TABLE", "TRUNCATE"):
        names = ", ".join(map(str, at.names()))
        at.take("RESTART IDENTITY", "CONTINUE IDENTITY")
        cascades = at.take("CASCADE", "RESTRICT") == "CASCADE"
        also = ", and of every table with a foreign key to them" * cascades
        yield Step(f"empties {names}", f"TRUNCATE removes every row of {names}{also}.")
    elif verb := at.take("BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK"):
        at.take("TRANSACTION", "WORK")
        words = {"COMMIT": "commits", "ROLLBACK": "rolls back"}.get(verb, "begins a transaction")
        yield Step(words, unknown="what ROLLBACK undoes" if verb == "ROLLBACK" else None)
    elif at.take("SET LOCAL", "SET") and (setting := at.take(*_HARMLESS_SETTINGS)):
        yield Step(f"sets {setting.lower()} {at.rest()}")
    elif at.take("COMMENT ON") and (kind := at.take("COLUMN", *_OBJECTS)):
        yield Step(f"comments on {kind.lower()} {at.name()}")
        at.until()
    else:
        raise NotUnderstood
    at.end()


def _create(at: Cursor) -> Step:
    """Not a function, trigger or rule: what those go on to do cannot be said in a line."""
    verb = "creates or replaces" if at.take("OR REPLACE") else "creates"
    is_unique = at.take("UNIQUE", "UNLOGGED") == "UNIQUE"
    kind = at.take("TABLE", "INDEX", "VIEW", "SEQUENCE", "TYPE", "EXTENSION")
    if not kind:
        raise NotUnderstood
    at.take("CONCURRENTLY")
    if_missing = bool(at.take("IF NOT EXISTS"))
    if kind == "TABLE":
        return tables.create(at.name(), at, if_missing)
    if kind == "INDEX":
        at.until({"ON"})
        at.take("ON ONLY", "ON")
        words = f"creates {'a unique' if is_unique else 'an'} index on {at.name()}"
    else:
        words = f"{verb} {kind.lower()} {at.name()}"
    at.until()
    return Step(words)


def _drop(at: Cursor) -> Iterator[Step]:
    if not (kind := at.take(*_OBJECTS).lower()):
        raise NotUnderstood
    at.take("CONCURRENTLY")
    if_there = bool(at.take("IF EXISTS"))
    names = at.names()
    owner = f" on {at.name()}" if at.take("ON") else ""
    cascades = at.take("CASCADE", "RESTRICT") == "CASCADE"
    data = " with its data" * (kind in ("table", "database"))
    also = ", and all that depends on it" * cascades
    for name in names:
        what = f"{kind} {name}{owner}"
        yield Step(
            f"drops {what}",
            f"DROP removes {what}{data}{also}.",
            table=name if kind == "table" else None,
            effect=DropTable(if_there) if kind == "table" else None,
            unknown=f"what depends on {what}" if cascades else None,
        )
