"""Write-once storage for a copy of the audit trail, with one file for each seal.

A file's name has its seal's number and hash. So a rewritten seal lands beside the true one
instead of over it, and a listing is enough to compare a trail with its copy.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple, Protocol

from hitl.audit.chain import Seal
from hitl.errors import ConfigError

_NAME = re.compile(r"\d{9}/(\d{12})-([0-9a-f]{64})\.jsonl")


class CopyStorage(Protocol):
    """A folder or an S3 bucket that holds the copy."""

    place: str
    """The folder's path or the bucket's URL."""

    def require_write_once(self) -> None:
        """Raises `ConfigError` if the storage is unusable, or is known to allow overwriting."""

    def names(self, prefix: str = "") -> Iterator[str]:
        """Yields the file names in order. A `prefix` is a folder and the start of a name."""

    def write(self, name: str, content: bytes) -> None: ...

    def first_line(self, name: str) -> bytes: ...


class CopiedSeal(NamedTuple):
    """A file in the copy, with the seal number and hash that its name gives."""

    number: int
    hash: str
    name: str


def open_copy(place: str) -> CopyStorage:
    if place.lower().startswith("s3://"):
        from hitl.audit.s3 import S3Storage

        return S3Storage(place)
    if "://" in place:
        raise ConfigError("The audit trail's copy must be s3://BUCKET/PREFIX, or a folder.")
    return FolderStorage(place)


def file_name(seal: Seal) -> str:
    return f"{_name_prefix(seal.number)}{seal.hash}.jsonl"


def list_seals(copy: CopyStorage, number: int | None = None) -> Iterator[CopiedSeal]:
    """Yields the copy's seals in order, or only those with the given number."""
    for name, _ in groupby(copy.names("" if number is None else _name_prefix(number))):
        if found := _NAME.fullmatch(name):
            yield CopiedSeal(int(found[1]), found[2], name)


class FolderStorage:
    """A copy in a folder. A missing folder is not created: a volume is probably not mounted."""

    def __init__(self, place: str) -> None:
        self.place = place
        self._root = Path(place).expanduser()

    def require_write_once(self) -> None:
        """Checks only that the folder exists, since hitl cannot tell whether it is write-once."""
        with self._translate_errors():
            next(self._root.iterdir(), None)

    def names(self, prefix: str = "") -> Iterator[str]:
        subfolder, _, start = prefix.partition("/")
        with self._translate_errors():
            for folder in [self._root / subfolder] if subfolder else sorted(self._root.iterdir()):
                if folder.name.isdigit() and folder.is_dir():
                    files = sorted(path.name for path in folder.iterdir())
                    yield from (f"{folder.name}/{file}" for file in files if file.startswith(start))

    def write(self, name: str, content: bytes) -> None:
        path = self._root / name
        with self._translate_errors():
            path.parent.mkdir(exist_ok=True)
            with NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            Path(file.name).rename(path).chmod(0o440)

    def first_line(self, name: str) -> bytes:
        with self._translate_errors(), (self._root / name).open("rb") as file:
            return file.readline()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(
                f"The folder {self.place} cannot be used for the audit trail's copy: "
                f"{error.strerror}. Create or mount it, and check its permissions."
            ) from None


def _name_prefix(number: int) -> str:
    return f"{number // 1000:09}/{number:012}-"
