"""Reads a TOML file into a model, and words each mistake for the person who wrote the file."""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from hitl.errors import PolicyError
from hitl.text import suggest

_MAX_BYTES = 1024 * 1024
_MAX_PROBLEMS_SHOWN = 50

KeyPath = tuple[str | int, ...]
KeyProblem = tuple[KeyPath, str]
"""A problem is the path of the key at fault, and a message that says what is wrong."""

# This matches a comment, a string or non-ASCII white space. An unclosed string runs to the end.
_QUOTED_OR_SPACE = re.compile(
    r"""
      \# [^\n]*
    | "{3} (?: \\.? | [^\\] )*? (?: "{3,5} | \Z ) | '{3} .*? (?: '{3,5} | \Z )
    | " (?: \\. | [^"\\\n] )* "? | ' [^'\n]* '?
    | (?P<space> [^\S\x00-\x7f] )
    """,
    re.VERBOSE | re.DOTALL,
)
_WORDING = {
    "missing": "is required",
    "model_type": "must be a table",
    "dict_type": "must be a table",
    "tuple_type": "must be a list",
    "string_type": "must be text, in quotes",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "too_long": "may have at most {max_length} entries",
    "string_too_long": "may have at most {max_length} characters",
    "greater_than_equal": "must be at least {ge}",
    "value_error": "{error}",
}


class TomlTable(BaseModel):
    """Models a TOML table, and refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


T = TypeVar("T", bound=TomlTable)


def read_text(path: Path) -> str:
    try:
        _check_size(path.stat().st_size, str(path))
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PolicyError(f"{path}: cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from error


def parse_document(
    model: type[T],
    text: str,
    origin: str,
    cross_check: Callable[[dict[str, Any]], Iterable[KeyProblem]] = lambda _: (),
    final_check: Callable[[T], Iterable[KeyProblem]] = lambda _: (),
) -> T:
    """Parses TOML into the model, or raises one PolicyError that lists every problem.

    `cross_check` gets the raw document, and `final_check` gets the model once that is valid.
    """
    document = _parse_toml(text, origin)
    problems = list(cross_check(document))
    try:
        parsed = model.model_validate(document)
    except ValidationError as error:
        # A list whose entries all failed is reported as too short as well, which would mislead.
        real = [one for one in error.errors() if not (one["type"] == "too_short" and one["input"])]
        problems = [(one["loc"], _explain(model, one)) for one in real] + problems
    else:
        problems += final_check(parsed)
    if not problems:
        return parsed
    shown = problems[:_MAX_PROBLEMS_SHOWN]
    lines = [f"{_format_key_path(location, document)}: {cause}" for location, cause in shown]
    if len(problems) == 1:
        raise PolicyError(f"{origin}: {lines[0]}")
    if len(problems) > len(lines):
        lines.append(f"and {len(problems) - len(lines)} more")
    raise PolicyError("\n  ".join([f"{origin} has {len(problems)} problems:", *lines]))


def _check_size(size: int, origin: str) -> None:
    if size > _MAX_BYTES:
        raise PolicyError(f"{origin}: is larger than the limit of 1 MiB.")


def _parse_toml(text: str, origin: str) -> dict[str, Any]:
    _check_size(len(text), origin)
    # Text that is pasted from a web page or a chat often has no-break spaces.
    text = _QUOTED_OR_SPACE.sub(lambda found: " " if found["space"] else found[0], text)
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise PolicyError(f"{origin}: is nested too deeply.") from None
    except ValueError as error:
        raise PolicyError(
            f"{origin}: is not valid TOML: {error}{_describe_character(error, text)}."
        ) from error


def _describe_character(error: ValueError, text: str) -> str:
    """Names the character at fault, which may be invisible, without quoting a possible secret."""
    location = re.search(r"at line (\d+), column (\d+)", str(error))
    found = location and text.split("\n")[int(location[1]) - 1][int(location[2]) - 1 :][:1]
    if not found or found.isalnum() or found in " \r":
        return ""
    return f": found {found!r} ({unicodedata.name(found, 'control character').lower()})"


def _explain(model: type[TomlTable], error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        *parents, key = error["loc"]
        table = _table_at(model, parents)
        return f"unknown key; {suggest(str(key), table.model_fields)}"
    if error["type"] == "tuple_type" and isinstance(error["input"], dict):
        return f"must be a list; for a list of tables, write [[{error['loc'][-1]}]]"
    if error["type"] == "too_long" and isinstance(error["input"], str):
        return _WORDING["string_too_long"].format_map(error["ctx"])
    if wording := _WORDING.get(error["type"]):
        return wording.format_map(error.get("ctx", {}))
    return error["msg"]


def _table_at(model: type[TomlTable], location: Iterable[str | int]) -> type[TomlTable]:
    annotation: Any = model
    for step in location:
        if isinstance(annotation, type) and issubclass(annotation, TomlTable):
            annotation = annotation.model_fields[str(step)].annotation
            if type(None) in get_args(annotation):
                annotation = get_args(annotation)[0]
        else:
            annotation = get_args(annotation)[0 if isinstance(step, int) else 1]
    table: type[TomlTable] = annotation
    return table


def _format_key_path(location: KeyPath, document: Any) -> str:
    """Formats a key path such as `rules['large-refund'].when`. Unnamed entries count from 1."""
    path = ""
    for step in location:
        if isinstance(step, int):
            document = document[step] if isinstance(document, list) else None
            name = document.get("name") if isinstance(document, dict) else None
            path += f"[{name[:100]!r}]" if name and isinstance(name, str) else f"[{step + 1}]"
        elif step != "[key]":
            document = document.get(step) if isinstance(document, dict) else None
            path += f".{step}" if step.isprintable() and step.strip() else f".{step!r}"
    return path.removeprefix(".")
