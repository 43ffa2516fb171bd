"""The caller's `state` and `schema`, kept beside an external call."""

import json
from typing import Any

import sqlalchemy as sa
import zstandard

from hitl.store.tables import CallRow, ParcelRow
from hitl.store.tx import Tx
from hitl.text import to_json

_ITS = ParcelRow.call_id == sa.bindparam("id")
_STATE = sa.select(ParcelRow.packed_state).where(_ITS)
_SCHEMA = sa.select(ParcelRow.params_schema).where(_ITS)


def keep(tx: Tx, call: CallRow, state: Any, schema: dict[str, Any] | None) -> None:
    if state is not None or schema:
        packed = None if state is None else zstandard.compress(to_json(state).encode())
        tx.append(ParcelRow, call_id=call.call_id, packed_state=packed, params_schema=schema)


def state_of(tx: Tx, call_id: str) -> Any:
    packed = tx.value(_STATE, id=call_id)
    return packed and json.loads(zstandard.decompress(packed))


def schema_of(tx: Tx, call_id: str) -> dict[str, Any]:
    return tx.value(_SCHEMA, id=call_id) or {}
