"""CEL expressions: checked when the policy loads, evaluated when a call is judged."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from hitl.people import person_key
from hitl.policy.checked_comparisons import FUNCTION, Comparer, rewrite
from hitl.policy.comparisons import largest, smallest
from hitl.policy.misspelt_params import find_misspelling
from hitl.policy.param_schemas import ParamSchema
from hitl.policy.sql import check_sql_writes, sql_writes
from hitl.policy.syntax import ParamPath, parse, spell_path, with_plain_spaces
from hitl.policy.verdicts import Proposal
from hitl.schemas.enums import RiskTier
from hitl.text import suggest

if TYPE_CHECKING:
    import cel

MAX_LENGTH = 2000

_VARIABLES = (
    *("params", "tool", "risk_tier"),
    *("agent", "caller", "tenant", "requested_by", "metadata"),
)
_BUILT_IN = (
    *("size", "contains", "startsWith", "endsWith", "matches"),
    *("int", "uint", "double", "string", "bytes", "type", "dyn", "timestamp", "duration"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)
_EXTENSIONS = ("sum", "lowerAscii", "upperAscii", "trim", "split")
_TYPES = ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type")
_MACROS = ("has", "all", "exists", "exists_one", "map", "filter")

_STRING = r"""(?:"[^"\\]*"|'[^'\\]*')"""
_CASELESS = r"(?<![\w.])(?:risk_tier|caller|requested_by)\b"
_CASELESS_COMPARISON = re.compile(
    rf"{_CASELESS}\s*(?:(?:[=!]=|\.(?:endsWith|startsWith|contains)\()\s*{_STRING}"
    rf"|in\s*\[(?:{_STRING}|[\s,])*\])|{_STRING}\s*[=!]=\s*{_CASELESS}"
)
_LOOP_VARIABLE = re.compile(rf"\.\s*(?:{'|'.join(_MACROS)})\s*\(\s*(\w+)\s*,")


class Unevaluable(Exception):
    """An expression has no usable value for a call. The message never quotes a param's value."""


class NegativeAmount(Unevaluable):
    """A limit met a negative number. That asks, even under a rule that denies."""

    def __init__(self, path: ParamPath | None = None) -> None:
        super().__init__(f"`{spell_path(path)}` is negative" if path else "the amount is negative")


def check_expression(source: str) -> str:
    """The source as it will be evaluated. Raises ValueError for one that could never work."""
    if len(source) > MAX_LENGTH:
        raise ValueError(f"may have at most {MAX_LENGTH} characters")
    if not unicodedata.is_normalized("NFC", source):  # Text that was copied on a Mac may not be.
        raise ValueError(
            "has an accent that is stored apart from its letter, so it would not match the usual "
            "spelling. Type that word again. To match that very form, write the accent as an "
            "escape, such as \\u0308, in a TOML string in single quotes"
        )
    source = _CASELESS_COMPARISON.sub(_fold_comparison, with_plain_spaces(source).strip())
    program = _compile(source)
    if re.search(r"(?<![\w.])risk_tier\s*[<>]|[<>]=?\s*risk_tier\b", source):
        raise ValueError("tiers would compare alphabetically; use risk_tier in ['high', ...]")
    types = _TYPES if "type" in program.functions() else ()
    variables = (*_VARIABLES, *types, *_LOOP_VARIABLE.findall(source))
    functions = (*_BUILT_IN, *_functions())
    problems = [
        f"unknown variable {name!r}; {suggest(name, variables)} (A tool's param is params.{name}.)"
        for name in program.variables()
        if name not in variables
    ] + [
        f"unknown function {name!r}; {suggest(name, functions + _MACROS)}"
        for name in program.functions()
        if name.isidentifier() and name not in functions
    ]
    if problems:
        raise ValueError(" Also: ".join(problems))
    try:
        _compile(rewrite(source).source)
    except (RecursionError, ValueError):
        raise ValueError("is too deeply nested to be checked; simplify it") from None
    check_sql_writes(parse(source))
    return source


class Scope:
    """One call's variables, converted for CEL once and only if an expression needs them."""

    def __init__(self, proposal: Proposal, schema: ParamSchema | None = None) -> None:
        """`schema` is that of the app's tool. It may say that negative numbers are expected."""
        self._proposal, self._schema = proposal, schema
        self._comparer = Comparer(vars(proposal), schema)

    def value(self, source: str) -> Any:
        return self._evaluate(source, doubt_negatives=False)

    def holds(self, condition: str | None) -> bool:
        if condition is None:
            return True
        value: object = self.value(condition)
        if not isinstance(value, bool):
            raise Unevaluable("its condition gave something other than true or false")
        if not value and (path := self._comparer.negative):
            # It stands only if it is false whatever the thresholds make of the negative number.
            try:
                self._evaluate(condition, doubt_negatives=True)
            except Unevaluable:
                raise NegativeAmount(path) from None
        return value

    def require_no_misspelling(self, sources: tuple[str, ...]) -> None:
        """Raises Unevaluable if these expressions read a param that the call spells differently."""
        if problem := find_misspelling(sources, self._proposal.params, self._schema):
            raise Unevaluable(problem)

    def require_not_negative(self, path: ParamPath) -> None:
        if self._comparer.has_negative(path):
            raise NegativeAmount(path)

    def _evaluate(self, source: str, *, doubt_negatives: bool) -> Any:
        rewritten = rewrite(source)
        self._comparer.begin(rewritten.comparisons, doubt_negatives=doubt_negatives)
        try:
            return _compile(rewritten.source).execute(self._context)
        except Exception as error:
            mismatch = self._comparer.mismatch
            raise Unevaluable(str(mismatch or _cause(error, source))) from error

    @cached_property
    def _context(self) -> "cel.Context":
        import cel

        call = self._proposal
        variables = {name: getattr(call, name) for name in _VARIABLES} | {
            "risk_tier": call.risk_tier.lower(),
            "caller": call.caller.casefold(),
            "requested_by": call.requested_by and person_key(call.requested_by),
        }
        return cel.Context(variables, {**_functions(), FUNCTION: self._comparer})


def _fold_comparison(comparison: re.Match[str]) -> str:
    """These variables are lower case, so `risk_tier == 'HIGH'` would never be true."""
    text = comparison[0]
    if re.match(r"risk_tier\s*[=!i]", text) or text.endswith("risk_tier"):
        tiers = [tier.lower() for tier in RiskTier]
        for literal in re.findall(_STRING, text):
            if literal[1:-1].casefold() not in tiers:
                raise ValueError(f"unknown tier {literal}; {suggest(literal[1:-1], tiers)}")
    if "requested_by" in text and "+" in text:
        raise ValueError("requested_by has no +tag in a rule; write 'ana@…' for 'ana+ops@…'")
    return re.sub(_STRING, lambda literal: literal[0].casefold(), text)


@lru_cache(maxsize=16384)
def _compile(source: str) -> "cel.Program":
    import cel

    try:
        return cel.compile(source)
    except ValueError as error:
        found = re.search(r"<input>:(\d+):(\d+): (.*?)(?: expecting .*)?$", str(error), re.M)
        where = f" at line {found[1]}, column {found[2]}: {found[3]}" if found else ""
        if re.search(r"\b(?:and|or|not)\b|[^=!<>]=[^=]", re.sub(_STRING, "", source), re.I):
            where += "; CEL writes &&, ||, ! and =="
        raise ValueError(f"is not valid CEL{where}") from error


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    from cel.stdlib import STDLIB_FUNCTIONS

    extensions: dict[str, Any] = {name: STDLIB_FUNCTIONS[name] for name in _EXTENSIONS}
    return {"sql_writes": sql_writes, "min": smallest, "max": largest, **extensions}


def _cause(error: Exception, source: str) -> str:
    """The library's own messages quote values, which may be sensitive."""
    match error:
        case KeyError(args=[str(key)]) if key.isidentifier() and key in source:
            return f"`{key}` is missing"
        case LookupError():
            return "an entry that it reads is missing"
        case ZeroDivisionError():
            return "it divides by zero"
        case OverflowError():
            return "a number is too large"
        case TypeError():
            return "a value has the wrong type, or arithmetic mixes whole numbers with decimals"
        case ValueError():
            return "the call holds a value that CEL cannot represent"
        case _:
            return "a function was given a value that it cannot take"
