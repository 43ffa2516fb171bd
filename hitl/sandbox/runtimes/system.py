"""The part of this machine that stands in for an image: its programs and libraries."""

from collections.abc import Iterable
from pathlib import Path, PurePath

from hitl.errors import SandboxError
from hitl.sandbox.runtimes.launch import Mounts

_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
# Not all of /usr: applications, and their secrets, are often put in /usr/src or /usr/local/etc.
_SHARED = [
    *(Path(top, folder) for top in ("/", "/usr", "/usr/local") for folder in _FOLDERS),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "fonts", "ssl/certs")),
    Path("/etc/pki/ca-trust"),
    Path("/etc/pki/tls/certs"),
]


def mounts() -> dict[PurePath, Path]:
    linked = links()
    found: dict[PurePath, Path] = {
        path: path for path in _SHARED if path.exists() and path not in linked
    }
    check(found)
    return found


def links() -> dict[PurePath, Path]:
    """Like /bin, on systems that keep everything in /usr."""
    return {path: path.readlink() for name in _FOLDERS if (path := Path("/", name)).is_symlink()}


def shows(program: str, read_only: Iterable[Path]) -> bool:
    path = Path(program)
    return not path.is_absolute() or any(map(path.is_relative_to, (*_SHARED, *read_only)))


def check(shared: Mounts) -> None:
    here = Path.cwd()
    for path in shared.values():
        if not path.exists():
            raise SandboxError(f"`read_only` names {path}, which does not exist. Correct it.")
        if here.is_relative_to(path.resolve()):
            raise SandboxError(
                f"The sandbox would see {path}, and so the worker's own folder {here}. "
                "Share a narrower folder, or start the worker elsewhere."
            )
