"""Saves each test, with its own engine and web application, from compiling everything anew."""

from functools import cache

import sqlalchemy as sa
from flask import Flask
from jinja2 import BytecodeCache
from werkzeug.routing import Rule


class _Statements(dict):
    """SQLAlchemy's keys begin with the engine's dialect, and ours are all alike."""

    def get(self, key):
        return super().get(key[1:])

    def __setitem__(self, key, compiled):
        super().__setitem__(key[1:], compiled)


class _Templates(BytecodeCache, dict):
    def load_bytecode(self, bucket):
        bucket.code = self.get((bucket.key, bucket.checksum))

    def dump_bytecode(self, bucket):
        self[bucket.key, bucket.checksum] = bucket.code


def _compile_on_first_use(compile_builder):
    """Werkzeug compiles two functions for each route, which is most of the cost of a Flask app."""

    def lazily(rule, append_unknown):
        compiled = cache(lambda: compile_builder(rule, append_unknown))
        return lambda *arguments, **values: compiled()(*arguments, **values)

    return lazily


def share_between_tests():
    statements = _Statements()
    sa.event.listen(
        sa.Engine,
        "engine_connect",
        lambda opened: opened.execution_options(compiled_cache=statements),
    )
    Rule._compile_builder = _compile_on_first_use(Rule._compile_builder)
    Flask.jinja_options = {"bytecode_cache": _Templates()}
