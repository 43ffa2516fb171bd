"""The policies in force: one file or a folder of them, followed as they change."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hitl.errors import PolicyError
from hitl.policy.loading import load_policy
from hitl.policy.policy import Policy
from hitl.text import digest_of

LOOK_EVERY_SECONDS = 1.0
# File times can be this coarse, so a file written more recently may change again unnoticed.
_SETTLED_SECONDS = 2.0


@dataclass(frozen=True)
class _File:
    path: Path
    stamp: tuple[int, ...] | None = None
    policy: Policy | None = None
    """The last good one."""
    problem: str | None = None


class Policies:
    """Thread-safe. It starts no thread: a read looks at the files if a second has passed."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._per_tenant = self._path.is_dir()
        self._lock = threading.Lock()
        self._files: dict[str | None, _File] = {}
        self._folder_problems: list[str] = []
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
            raise PolicyError(file.problem)
        raise PolicyError(f"Tenant {tenant!r} has no policy. Add its TENANT.toml to {self._path}.")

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

    def refresh(self) -> None:
        with self._lock:
            self._look()

    def _current(self) -> Mapping[str | None, _File]:
        # While one thread looks, the others carry on with what is in force.
        if time.monotonic() >= self._next_look and self._lock.acquire(blocking=False):
            try:
                self._look()
            finally:
                self._lock.release()
        return self._files

    def _look(self) -> None:
        known = {tenant: file for tenant, file in self._files.items() if file.policy}
        paths = {tenant: file.path for tenant, file in known.items()} | self._list()
        self._files = {
            tenant: _reload(replace(self._files.get(tenant, _File(path)), path=path))
            for tenant, path in paths.items()
        }
        self._next_look = time.monotonic() + LOOK_EVERY_SECONDS

    def _list(self) -> dict[str | None, Path]:
        if not self._per_tenant:
            return {None: self._path}
        found: dict[str | None, Path] = {}
        problems = []
        try:
            for path in sorted(self._path.iterdir()):
                # Hidden names are editors' lock files and Kubernetes' own links.
                if path.suffix.lower() == ".toml" and not path.name.startswith("."):
                    if path.stem in found:
                        problems.append(f"{path}: {found[path.stem].name} is for the same tenant.")
                    found[path.stem] = path
        except OSError as error:
            problems.append(f"{self._path}: cannot be read: {error.strerror}.")
        self._folder_problems = problems
        return found


def _reload(file: _File) -> _File:
    stamp = _stamp(file.path)
    if stamp and stamp == file.stamp:
        return file
    try:
        return _File(file.path, stamp, load_policy(file.path))
    except PolicyError as error:
        # A failure to read may pass without the file changing.
        passing = isinstance(error.__cause__, OSError)
        return _File(file.path, None if passing else stamp, file.policy, str(error))


def _stamp(path: Path) -> tuple[int, ...] | None:
    """What tells this version of the file from any other, or None if nothing does yet."""
    try:
        stat = path.stat()
    except OSError:
        return None
    if abs(time.time() - stat.st_ctime) < _SETTLED_SECONDS:
        return None
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
