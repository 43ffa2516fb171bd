"""Finds a misspelt param or metadata key when a call is judged.

`has(params.cnts)` is simply false for a call that has `cents`, so the rule would let the call run.
`name_check` refuses such a rule at load, but only knows the params that the app declares.
"""

import re
from functools import lru_cache

from hitl.policy.amounts import values_at
from hitl.policy.cel_parser import ParamPath, format_path, parse, paths_read
from hitl.policy.param_schemas import ParamSchema
from hitl.policy.spelling import is_param_typo
from hitl.policy.verdicts import ProposedCall

# The caller chooses a key's name, and the reason is kept in the audit trail for good.
_SAFE_TO_QUOTE = re.compile(r"[\w .$@-]+")


def find_misspelling(
    sources: tuple[str, ...], proposal: ProposedCall, schema: ParamSchema | None
) -> str | None:
    """Returns a message if a rule reads a key that the call lacks, but the call has a similar one.

    For example, the rule reads `params.cnts` and the call has `cents`. Nothing is reported if the
    rule also reads `cents`, or if `schema` declares `cents`.
    """
    for parent, read in _keys_read(sources):
        for value in values_at(vars(proposal), parent):
            if not isinstance(value, dict):
                continue
            for missing in (key for key in read if key not in value):
                for given in value:
                    if given in read or not is_param_typo(missing, given):
                        continue
                    if not (schema and parent[0] == "params" and given in schema.keys(parent)):
                        return _describe(parent, missing, given)
    return None


@lru_cache(maxsize=16384)
def _keys_read(sources: tuple[str, ...]) -> tuple[tuple[ParamPath, tuple[str, ...]], ...]:
    """Returns the path of each object that the expressions look into, with the keys they read."""
    keys: dict[ParamPath, set[str]] = {}
    for path in (path for source in sources for path in paths_read(parse(source))):
        if path[0] in ("params", "metadata") and len(path) > 1 and (key := path[-1]):
            keys.setdefault(path[:-1], set()).add(key)
    return tuple((parent, tuple(sorted(names))) for parent, names in keys.items())


def _describe(parent: ParamPath, missing: str, given: str) -> str:
    is_safe = _SAFE_TO_QUOTE.fullmatch(given)
    noun = "param" if parent[0] == "params" else "key"
    other = f"`{format_path((*parent, given))}`" if is_safe else f"a {noun} with nearly that name"
    return (
        f"it reads `{format_path((*parent, missing))}`, but the call has {other}; "
        "one of the two is probably misspelt"
    )
