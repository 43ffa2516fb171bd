"""Each test has an engine and an application of its own, which would compile everything anew."""

import sqlalchemy as sa
from flask import Flask
from jinja2 import BytecodeCache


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


def share_between_tests():
    statements = _Statements()
    sa.event.listen(
        sa.Engine,
        "engine_connect",
        lambda opened: opened.execution_options(compiled_cache=statements),
    )
    Flask.jinja_options = {"bytecode_cache": _Templates()}
