"""Lets the processes that were forked from one parent tell each other which policy files they took.

A pool's parent reads the policy once, at start-up. Without this, a child that it forks a week later
would fall back on that old version whenever the file is broken, cut off or missing.

JOINED: The policies in force: one file or a folder of them, followed as they change.

Half of a policy can be a valid policy with fewer rules. So a running process takes a changed file
only once it has stood still, and never one that is just the beginning of the version before.
"""

import fcntl
import json
import math
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from hitl.app import App
from hitl.errors import PolicyError
from hitl.logs import log
from hitl.policy.loader import parse_policy
from hitl.policy.policy import Policy
from hitl.policy.toml_parser import read_text
from hitl.text import digest_of


class JournalEntry(NamedTuple):
    tenant: str | None
    path: str
    text: str


class ReloadJournal:
    """An unnamed temporary file that is only appended to, so it needs no lock."""

    def __init__(self) -> None:
        self._fd, name = tempfile.mkstemp()
        Path(name).unlink()
        fcntl.fcntl(self._fd, fcntl.F_SETFL, os.O_APPEND)
        weakref.finalize(self, os.close, self._fd)
        self._offset = 0

    def append(self, entry: JournalEntry) -> None:
        try:
            os.write(self._fd, f"\n{json.dumps(entry)}\n".encode())
        except OSError as error:  # A full disk must not keep a stricter policy out.
            log.warning("policy.not_shared", error=str(error))

    def unread(self) -> list[JournalEntry]:
        """Returns what any process has appended since this one last asked, oldest first."""
        size = os.fstat(self._fd).st_size - self._offset
        whole, newline, _ = os.pread(self._fd, size, self._offset).rpartition(b"\n")
        self._offset += len(whole + newline)
        entries = []
        for line in whole.splitlines():
            with suppress(ValueError):  # An empty line, or one that a full disk cut short.
                entries.append(JournalEntry(*json.loads(line)))
        return entries


POLL_SECONDS = 1.0
# File times can be this coarse, too, so a shorter wait could miss a second write.
DEBOUNCE_SECONDS = 2.0
_CHANGES_KEPT = 100


class PolicyChange(NamedTuple):
    """A version that came into force while the process was running."""

    number: int
    tenant: str | None
    policy: Policy


@dataclass(frozen=True)
class _PolicyFile:
    path: Path
    policy: Policy | None = None
    """The last good one."""
    text: str = ""
    """What `policy` was made from."""
    stamp: tuple[int, ...] | None = None
    """Tells this state of the file from any other. It is empty if the file is missing."""
    changed_at: float | None = None
    """On the monotonic clock. It is None once this state has been taken or refused."""
    glimpsed: str = ""
    """The last valid text that was seen but not yet taken. Another process may have taken it."""
    problem: str | None = None
    is_incomplete: bool = False


class Policies:
    """Thread-safe. It starts no thread: a read looks at the files if a second has passed."""

    def __init__(self, path: Path, app: App | None = None) -> None:
        """Whatever judges calls passes its app: a version that does not fit it is refused."""
        self._app = app
        self.path = path.absolute()
        self._per_tenant = self.path.is_dir()
        self._lock = threading.Lock()
        self._files: dict[str | None, _PolicyFile] = {}
        self._folder_problems: list[str] = []
        self._changes: tuple[PolicyChange, ...] = ()
        self._journal: ReloadJournal | None = None
        self._looked_at = -math.inf
        self.refresh()
        if problems := self.problems():
            raise PolicyError("\n".join(problems))
        if not self._files:
            raise PolicyError(f"{path}: has no policy. Add a TENANT.toml, such as default.toml.")

    def for_tenant(self, tenant: str) -> Policy:
        file = self._current().get(tenant if self._per_tenant else None)
        if file and file.policy:
            return file.policy
        if file:
            raise PolicyError(file.problem or f"{file.path}: is still being written. Try again.")
        raise PolicyError(f"Tenant {tenant!r} has no policy. Add its TENANT.toml to {self.path}.")

    def all(self) -> Mapping[str | None, Policy]:
        """By tenant. A single file, which serves every tenant, is under None."""
        return {tenant: file.policy for tenant, file in self._current().items() if file.policy}

    @property
    def digest(self) -> str:
        digests = {tenant: policy.digest for tenant, policy in self.all().items()}
        return digests.get(None) or digest_of(digests)

    def problems(self) -> list[str]:
        """What is wrong with the files now. Their last good versions stay in force."""
        files = self._current().values()
        return self._folder_problems + [file.problem for file in files if file.problem]

    def incomplete(self) -> dict[str | None, str]:
        """By tenant, those problems that are a cut-off or missing file. They quote none of it."""
        files = self._current().items()
        return {name: file.problem for name, file in files if file.problem and file.is_incomplete}

    def changes(self) -> tuple[PolicyChange, ...]:
        """The latest versions that were taken, oldest first, however briefly each was in force."""
        self._current()
        return self._changes

    def refresh(self) -> None:
        """Takes the files as they are now, as at start-up: at once, and even if they shrank."""
        with self._lock:
            self._look(at_once=True)

    def wait_until_stable(self) -> None:
        """For a process that is starting, and may have read a file in the middle of a write."""
        while True:
            ages = [_state(file.path)[1] for file in self._files.values()]
            if (youngest := min(map(abs, ages))) >= DEBOUNCE_SECONDS:
                break
            time.sleep(DEBOUNCE_SECONDS - youngest)
        self.refresh()
        self._changes = ()
        if problems := self.problems():
            raise PolicyError("\n".join(problems))

    def raise_if_truncated(self) -> None:
        """For whoever is about to restart a process, which would take a cut-off file as it is."""
        for file in self._current().values():
            if file.path.exists() and self._is_cut_off(file, text := read_text(file.path)):
                raise PolicyError(_refuse_as_cut_off(file, text).problem)

    def share_with_forks(self) -> None:
        """From now on, a version that this process or a fork of it takes is in force in all."""
        self._journal = ReloadJournal()

    def _current(self) -> Mapping[str | None, _PolicyFile]:
        since = time.monotonic() - self._looked_at
        # While one thread looks, the others carry on, unless what they have may be long outdated.
        if since >= POLL_SECONDS and self._lock.acquire(blocking=since > DEBOUNCE_SECONDS):
            try:
                self._look(at_once=False)
            finally:
                self._lock.release()
        return self._files

    def _look(self, *, at_once: bool) -> None:
        now, files = time.monotonic(), dict(self._files)
        for tenant, name, text in self._journal.unread() if self._journal else ():
            file = files.get(tenant, _PolicyFile(Path(name)))
            if text != file.text:
                files[tenant] = _PolicyFile(file.path, self._parse(file.path, text), text)
                self._note_change(tenant, file, files[tenant])
        paths = {tenant: file.path for tenant, file in files.items() if file.policy} | self._list()
        looked = {}
        for tenant, path in paths.items():
            old = replace(files.get(tenant, _PolicyFile(path)), path=path)
            new = looked[tenant] = self._reload(old, now, at_once=at_once)
            self._note_change(tenant, old, new)
            if self._journal and new.text != old.text:
                self._journal.append(JournalEntry(tenant, str(path), new.text))
        self._files, self._looked_at = looked, now

    def _note_change(self, tenant: str | None, old: _PolicyFile, new: _PolicyFile) -> None:
        if new.policy and not _same(old.policy, new.policy):
            number = self._changes[-1].number + 1 if self._changes else 1
            self._changes = (
                *self._changes[-_CHANGES_KEPT:],
                PolicyChange(number, tenant, new.policy),
            )

    def _list(self) -> dict[str | None, Path]:
        if not self._per_tenant:
            return {None: self.path}
        found: dict[str | None, Path] = {}
        problems = []
        try:
            for path in sorted(self.path.iterdir()):
                # Hidden names are editors' lock files and Kubernetes' own links.
                if path.suffix.lower() == ".toml" and not path.name.startswith("."):
                    if path.stem in found:
                        problems.append(f"{path}: {found[path.stem].name} is for the same tenant.")
                    found[path.stem] = path
        except OSError as error:
            problems.append(f"{self.path}: cannot be read: {error.strerror}.")
        self._folder_problems = problems
        return found

    def _reload(self, file: _PolicyFile, now: float, *, at_once: bool) -> _PolicyFile:
        stamp, age = _state(file.path)
        if stamp != file.stamp:
            # A file server's clock may be wrong, but the change did come after the last look.
            file = replace(file, stamp=stamp, changed_at=max(now - max(age, 0), self._looked_at))
        if not at_once and file.changed_at is None:
            return file
        is_still = file.changed_at is None or now - file.changed_at >= DEBOUNCE_SECONDS
        try:
            text = read_text(file.path)
        except PolicyError as error:
            return self._unreadable(file, error) if at_once or is_still else file
        if at_once:
            # A write in the same tick of the file's clock would leave the stamp as it is.
            return replace(self._take(file, text), changed_at=None if is_still else file.changed_at)
        if self._is_cut_off(file, text):
            return _refuse_as_cut_off(file, text) if is_still else file
        if is_still and _state(file.path)[0] == stamp:
            return self._take(file, text)
        with suppress(PolicyError):
            self._parse(file.path, text)
            file = replace(file, glimpsed=text)
        return file

    def _unreadable(self, file: _PolicyFile, error: PolicyError) -> _PolicyFile:
        is_gone = bool(file.policy) and isinstance(error.__cause__, FileNotFoundError)
        advice = " Put it back. If you meant to remove a tenant, restart every process."
        problem = str(error) + advice * (is_gone and self._per_tenant)
        # A failure to read may pass without the file changing, so it is tried again.
        changed_at = file.changed_at if isinstance(error.__cause__, OSError) else None
        return replace(file, changed_at=changed_at, problem=problem, is_incomplete=is_gone)

    def _take(self, file: _PolicyFile, text: str) -> _PolicyFile:
        if file.policy and text == file.text:
            return _PolicyFile(file.path, file.policy, text, file.stamp)
        try:
            return _PolicyFile(file.path, self._parse(file.path, text), text, file.stamp)
        except PolicyError as error:
            return _PolicyFile(file.path, file.policy, file.text, file.stamp, problem=str(error))

    def _is_cut_off(self, file: _PolicyFile, text: str) -> bool:
        longer = [each for each in (file.text, file.glimpsed) if _begins(each, text)]
        if not (file.policy and longer) or text == file.text:
            return False
        try:
            shorter = self._parse(file.path, text)
        except PolicyError:
            return True
        # Losing a last comment or an empty line changes nothing.
        return not all(_same(shorter, self._parse(file.path, each)) for each in longer)

    def _parse(self, path: Path, text: str) -> Policy:
        return parse_policy(text, self._app, origin=str(path), folder=path.parent)


def _begins(whole: str, part: str) -> bool:
    return whole != part and whole.startswith((part, f"{part.rstrip()}\n"))


def _same(one: Policy | None, other: Policy) -> bool:
    return one is not None and one.digest == other.digest


def _refuse_as_cut_off(file: _PolicyFile, text: str) -> _PolicyFile:
    problem = (
        f"{file.path}: is only the beginning of the version before it, so it may have been cut "
        "off. Write the whole file again. If you meant to delete its end, add a comment as its "
        "last line, such as `# end`."
        if text.strip()
        else f"{file.path}: is empty. Write the whole file again."
    )
    return replace(file, changed_at=None, problem=problem, is_incomplete=True)


def _state(path: Path) -> tuple[tuple[int, ...], float]:
    """Returns the file's stamp, and how many seconds ago it last changed."""
    try:
        stat = path.stat()
    except OSError:
        return (), math.inf
    stamp = stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return stamp, time.time() - stat.st_ctime
