"""The files that go in, and the names of those that come out."""

import io
import tarfile
import time
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from hitl import limits
from hitl.errors import InvalidInput, TooLarge
from hitl.sandbox.bounds import MB, WORK

Files = Mapping[str, str | bytes]

_PAGE = 4096


def packed(files: Files, disk_mb: int) -> bytes:
    """A tar archive, or nothing if there are no files."""
    contents = {path: _as_bytes(name, files[name]) for name, path in paths_of(files).items()}
    if clash := next((path for path in contents if contents.keys() & path.parents), None):
        raise InvalidInput(f"`files` has {str(clash)!r} inside another file. Rename one.")
    size = sum(-(-len(content) // _PAGE) * _PAGE for content in contents.values())
    if size > disk_mb * MB:
        raise TooLarge(f"`files` take {size / MB:.1f} MB, but `disk_mb` is {disk_mb}. Raise it.")
    if not contents:
        return b""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, content in contents.items():
            member = tarfile.TarInfo(str(path))
            member.size, member.mtime = len(content), int(time.time()) - 1
            member.mode = 0o755 if content.startswith(b"#!") else 0o644
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def paths_of(names: Iterable[str]) -> dict[str, PurePosixPath]:
    if isinstance(names, str):
        raise InvalidInput(f"Give a list of names, like [{names!r}].")
    paths = {name: PurePosixPath(name) for name in names}
    if len(paths) > limits.SANDBOX_FILES:
        raise TooLarge(f"A run takes {limits.SANDBOX_FILES} files each way. Use an archive.")
    for name, path in paths.items():
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in str(path):
            raise InvalidInput(f'{name!r} is not a path inside {WORK}. Write it like "out/a.csv".')
    return paths


def _as_bytes(name: str, content: object) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="replace")
    if isinstance(content, bytes):
        return content
    raise InvalidInput(f"Give the content of {name!r} as str or bytes.")
