"""Detects a call's target: the database, account or folder that it acts on.

An approval is valid for one target only, so one given for staging is never spent on production.
"""

import functools
import hashlib
import inspect
import logging
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple

from hitl import limits
from hitl.client._object_state import (
    ObjectState,
    ValuePath,
    is_connection_path,
    is_place_name,
    objects_in_closure,
    read_argument_connections,
    read_connections,
    read_state,
    split_words,
)
from hitl.errors import ConfigError

_log = logging.getLogger("hitl.client")

_ABSENT = object()
_MAX_SHOWN, _MAX_REQUESTS = 5, 100
_STAGES = {"dev", "development", "live", "prod", "production", "qa", "sandbox", "staging", "test"}
_SECRET_WORDS = {"auth", "credentials", "key", "pass", "passwd", "password", "secret", "token"}
_URL = re.compile(r"([a-z][\w+.-]*)://(?:[^/?#]*@)?([\w.-]*(?::\d+)?)((?:/[^?#@]*)?)(?:[?#][^@]*)?")
# These differ between two starts of the same program, or two terminals, and select no target.
_SESSION_VARIABLES = re.compile(
    "_|COLORTERM|COLUMNS|DISPLAY|GPG_TTY|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|LINES|LS_COLORS"
    "|OLDPWD|PATH|PWD|SECURITYSESSIONID|SHLVL|STY|TMPDIR|TRACEPARENT|TRACESTATE|WINDOWID"
    "|(CLAUDE_CODE|DBUS|FNM|GHOSTTY|GNOME|HITL|ITERM|KITTY|SYSTEMD|VSCODE|WEZTERM|WT|XPC)_.*"
    "|SSH_(AUTH_SOCK|CLIENT|CONNECTION|ORIGINAL_COMMAND|TTY|USER_AUTH)"
    "|(TERM|TMUX|XDG_SESSION|ZELLIJ)(_.*)?|.*_P?PID|WSL_INTEROP|XAUTHORITY"
)
# These are part of the digest, but are not worth showing to a reviewer.
_TOOLING_VARIABLES = re.compile("(CONDA|LD|NPM|NVM|PIP|PYENV|UV|VIRTUAL|XDG)_.*", re.I)


@dataclass
class _ObjectHistory:
    """What this process remembers about one object between calls."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    last_read: ObjectState = field(default_factory=dict)
    state: ObjectState = field(default_factory=dict)
    """The object's attributes as last read, without the changes made while its tools ran."""
    # The set is weak, so that a run that is dropped without a report still ends.
    runs: weakref.WeakSet[object] = field(default_factory=weakref.WeakSet)
    requests: dict[str, "_PendingRequest"] = field(default_factory=dict)


class _PendingRequest(NamedTuple):
    call_id: str
    state: ObjectState


_histories: dict[int, _ObjectHistory] = {}


class StateTracker:
    """Reads the attributes of an object that a tool uses, ignoring changes made while the tool ran.

    A changed attribute changes the call's target, and so needs a new approval. A tool that appends
    to `self.log` should not cause that. `prefix` names the closure variable that holds the object,
    if any. The `excluded` objects are skipped, because they have their own trackers.
    """

    def __init__(self, value: object, prefix: ValuePath, excluded: Sequence[object]) -> None:
        self._value, self._excluded, self._history = value, excluded, _ObjectHistory()
        with suppress(TypeError):  # Without a weak reference, the id could be reused unnoticed.
            if id(value) not in _histories:
                weakref.finalize(value, _histories.pop, id(value), None)
            self._history = _histories.setdefault(id(value), self._history)
        self.prefix, self.state = prefix, self._read()

    def start_run(self, run: object, call_id: str | None) -> None:
        history = self._history
        with history.lock:
            self._read()
            history.runs.add(run)
            history.requests = {k: v for k, v in history.requests.items() if v.call_id != call_id}

    def end_run(self, run: object) -> None:
        with self._history.lock:
            self._read()
            self._history.runs.discard(run)

    def record_request(self, key: str, call_id: str) -> list[ValuePath]:
        """Saves the object's state for the request `key`, which now waits as `call_id`.

        If the same request earlier got another call id, returns the attributes changed since then.
        """
        with self._history.lock:
            requests, request = self._history.requests, _PendingRequest(call_id, self.state)
            earlier = requests.pop(key, request)
            requests[key] = request
            if len(requests) > _MAX_REQUESTS:
                del requests[next(iter(requests))]
        return _changed_paths(earlier.state, self.state) if earlier.call_id != call_id else []

    def _read(self) -> ObjectState:
        history = self._history
        with history.lock:
            now, state = read_state(self._value, self._excluded), dict(history.state)
            for path in _changed_paths(history.last_read, now):
                if history.runs and not _selects_target(path):
                    continue
                if path in now:
                    state[path] = now[path]
                else:
                    state.pop(path, None)
            history.last_read, history.state = now, state
            return state


@dataclass(frozen=True)
class CallTarget:
    """The system that a call acts on. The server gets only a short label and a hash of details."""

    label: str | None = None
    details: Sequence[object] = field(default=(), repr=False)
    """The values that identify the target. They may be secret, so only their hash is sent."""
    trackers: Sequence[StateTracker] = field(default=(), repr=False)

    @property
    def line(self) -> str | None:
        """The label as one short, printable line, which reviewers read."""
        text = "".join(filter(str.isprintable, self.label or "")).strip()
        return text[: limits.TARGET_CHARS].strip() or None

    @property
    def digest(self) -> str | None:
        return hashlib.sha256(ascii(self.details).encode()).hexdigest() if self.details else None

    def warn_if_changed(self, request_key: str, call_id: str, tool: str) -> None:
        """Warns if a repeated request needs a new approval because an object's state changed."""
        changed = {
            ".".join(map(str, (*tracker.prefix, *path[:1]))): None
            for tracker in self.trackers
            for path in tracker.record_request(request_key, call_id)
        }
        if changed:
            _log.warning(
                "%r asks for approval again, because %s changed since it last asked. "
                "If that does not change what it acts on, give `target=`.",
                tool,
                ", ".join(f"`{name}`" for name in list(changed)[:_MAX_SHOWN]),
            )


class GatedRun:
    """One run of a tool. Until `end`, changes to the objects it uses count as the tool's own."""

    def __init__(self, target: CallTarget, call_id: str | None = None) -> None:
        self._trackers = list(target.trackers)
        for tracker in self._trackers:
            tracker.start_run(self, call_id)

    def end(self) -> None:
        while self._trackers:
            self._trackers.pop().end_run(self)


def named(target: object) -> CallTarget:
    """Returns the target that a developer gave as `target=`, which replaces any detected one."""
    text = target.strip() if isinstance(target, str) else ""
    if not (text.isprintable() and 0 < len(text) <= limits.TARGET_CHARS):
        raise ConfigError(
            f"`target` must give one line of text, of up to {limits.TARGET_CHARS} characters"
            + ("" if isinstance(target, str) else f", not {type(target).__name__}")
        )
    return CallTarget(text)


def of_code(
    code: Callable[..., Any] | None, receiver: object = None, **context: object
) -> CallTarget:
    """Detects the target of a function or method from its object, closure and globals.

    The function's own name counts, so that two functions with one tool name share no approval.
    `context` is what a framework passes to the function beside its params.
    """
    owner = getattr(code, "__self__", None) if receiver is None else receiver
    function = code.__func__ if isinstance(code, MethodType) else code
    held = objects_in_closure(function)
    trackers = [
        StateTracker(each, prefix, [*held.values()] if each is function else [])
        for prefix, each in [((), owner), ((), function), *(((k,), v) for k, v in held.items())]
        if each is not None
    ]
    states = [_prefixed(tracker.prefix, tracker.state) for tracker in trackers]
    states += [_prefixed((k,), read_connections(v)) for k, v in context.items() if v is not None]
    name = _full_name(code) if code else None
    if owner is None and not any(states):
        return CallTarget(None, [name] if name else [], trackers)
    values = [item for state in states for item in sorted(state.items(), key=_shallow_first)]
    owner_class = owner if isinstance(owner, type) else type(owner)
    class_name = None if owner is None else owner_class.__name__
    shown = _describe_places(
        _NamedValue(str(path[-1]), value, str((class_name or "", *path)[-2]))
        for path, value in values
        if path
    )
    label = f"{class_name}({shown})" if class_name and shown else class_name or shown or name
    return CallTarget(label or "Unnamed", [name, class_name, *values], trackers)


def with_ignored_arguments(target: CallTarget, arguments: Mapping[str, object]) -> CallTarget:
    """Returns the target, extended with the locations, credentials and ids in `arguments`.

    `arguments` are those that the developer left out of the call's params with `ignore=`.
    """
    details = list(target.details)
    for name, value in sorted(arguments.items()):
        if value is not None:
            state = _prefixed((name,), read_argument_connections(name, value))
            details += sorted(state.items(), key=_shallow_first)
    return replace(target, details=details)


def of_process(command: Sequence[str], folder: str, environment: Mapping[str, str]) -> CallTarget:
    """Detects the target of a program from its command line, folder and environment."""
    variables = sorted(
        (each for each in environment.items() if not _SESSION_VARIABLES.fullmatch(each[0])),
        key=lambda each: (len(each[0]), each[0]),
    )
    words = " ".join([Path(command[0]).name, *_describe_arguments(command[1:], folder)])
    shown = _describe_places(
        _NamedValue(k, v) for k, v in variables if not _TOOLING_VARIABLES.fullmatch(k)
    )
    label = f"{words} with {shown} in {folder}" if shown else f"{words} in {folder}"
    return CallTarget(label, [list(command), folder, variables])


def of_url(url: str, headers: Mapping[str, str]) -> CallTarget:
    """Detects the target of a web server from its URL and the headers that it is sent."""
    shown = _describe_places(_NamedValue(name, value) for name, value in headers.items())
    label = " with ".join(filter(None, [_safe_url(url) or "A web server", shown]))
    return CallTarget(label, [url, sorted((name.lower(), each) for name, each in headers.items())])


def qualname_of(value: object) -> str:
    return getattr(value, "__qualname__", type(value).__qualname__)


def _full_name(code: Callable[..., Any]) -> str:
    """Returns a name such as `shop.billing.refund`, whether its file was run or imported."""
    while isinstance(code, functools.partial):
        code = code.func
    code = inspect.unwrap(code)
    # A notebook has no file, and neither has a function that is not written in Python.
    file = getattr(code, "__globals__", {}).get("__file__")
    modules = _module_path(file) if isinstance(file, str) else ()
    return ".".join([*modules, qualname_of(code).replace(".<locals>", "")])


@functools.cache
def _module_path(file: str) -> tuple[str, ...]:
    path = Path(file).absolute()
    packages = takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)
    names = [each.name for each in packages][::-1]
    return tuple(names if path.stem == "__init__" else [*names, path.stem])


def _changed_paths(one: ObjectState, other: ObjectState) -> list[ValuePath]:
    """Returns the paths whose values differ. It compares by `repr`, so 1 differs from True."""
    return [p for p in one | other if repr(one.get(p, _ABSENT)) != repr(other.get(p, _ABSENT))]


def _selects_target(path: ValuePath) -> bool:
    """Returns whether an attribute is a location, credential or id, outside any list's items.

    Changing such an attribute changes the call's target, even if the tool itself changed it.
    """
    return not any(isinstance(step, int) for step in path[:-1]) and is_connection_path(path)


def _prefixed(prefix: ValuePath, state: ObjectState) -> ObjectState:
    return {(*prefix, *path): value for path, value in state.items()}


def _shallow_first(item: tuple[ValuePath, object]) -> tuple[int, str]:
    return len(item[0]), repr(item[0])


class _NamedValue(NamedTuple):
    name: str
    value: object
    holder: str = ""
    """The name of the class or attribute that holds the value."""


def _describe_places(values: Iterable[_NamedValue]) -> str:
    """Returns `name=value` for the first few values that name a location, such as a host."""
    found: dict[str, None] = {}
    for name, value, holder in values:
        if text := _as_place(name, value, holder):
            found[f"{name.lstrip('_')}={text}"] = None
    return ", ".join(list(found)[:_MAX_SHOWN])


def _as_place(name: str, value: object, holder: str = "") -> str | None:
    """Returns a value as text if it names a location, such as a host, and is safe to show."""
    if type(value) not in (str, int):
        return None
    text = str(value)
    if split_words(name) == ["name"]:  # A bare `name` may be a person's.
        if text in _STAGES:
            return text
        name = f"{holder}_name"
    words = set(split_words(name))
    is_personal = "number" in words or {"account", "name"} <= words
    if not is_place_name(name) or is_personal or words & _SECRET_WORDS:
        return None
    is_plain = re.fullmatch(r"[\w./-]{1,80}", text) and not re.search(r"[^\W_]{20}", text)
    place = text if is_plain else _safe_url(text)
    return None if re.search(r"(\d-?){6}", place or "") else place


def _safe_url(url: str) -> str | None:
    """Strips a URL's user, password and query, and a web URL's path, since any may be secret."""
    if not (parts := _URL.fullmatch(url)):
        return None
    scheme, host, path = parts.groups()
    is_database = not scheme.startswith(("http", "ws")) and re.fullmatch(r"[\w./-]{1,80}", path)
    return f"{scheme}://{host}{path if is_database else ''}"


def _describe_arguments(arguments: Sequence[str], folder: str) -> Iterator[str]:
    previous = ""
    for argument in arguments:
        option, equals, value = argument.partition("=")
        if not (equals and option.startswith("--")):
            option, value = previous, argument
        if option.startswith("--") and (place := _as_place(option, value)):
            yield f"{option}={place}"
        elif address := _safe_url(argument):
            yield address
        elif os.path.isfile(Path(folder, argument)):  # noqa: PTH113 (`Path` fails on long text.)
            yield Path(argument).name
        previous = argument if argument.startswith("--") and not equals else ""
