"""Write-once storage for sealed batches.

A batch's name has its seal's number and hash. So a rewritten batch lands beside the true one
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
    place: str

    def require_write_once(self) -> None: ...

    def names(self, prefix: str = "") -> Iterator[str]:
        """In order. `prefix` is empty, or has a folder and the start of a name."""

    def write(self, name: str, content: bytes) -> None: ...

    def first_line(self, name: str) -> bytes: ...


class CopiedSeal(NamedTuple):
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
    return f"{_stem(seal.number)}{seal.hash}.jsonl"


def list_seals(copy: CopyStorage, number: int | None = None) -> Iterator[CopiedSeal]:
    """Every batch in order, or those with one number."""
    for name, _ in groupby(copy.names("" if number is None else _stem(number))):
        if found := _NAME.fullmatch(name):
            yield CopiedSeal(int(found[1]), found[2], name)


def _stem(number: int) -> str:
    return f"{number // 1000:09}/{number:012}-"


class FolderStorage:
    """Never created here: if it is missing, a volume is probably not mounted."""

    def __init__(self, place: str) -> None:
        self.place = place
        self._root = Path(place).expanduser()

    def require_write_once(self) -> None:
        """Only the storage's owner can know that, so this asks only that it be there."""
        with self._explained():
            next(self._root.iterdir(), None)

    def names(self, prefix: str = "") -> Iterator[str]:
        only, _, start = prefix.partition("/")
        with self._explained():
            for folder in [self._root / only] if only else sorted(self._root.iterdir()):
                if folder.name.isdigit() and folder.is_dir():
                    files = sorted(each.name for each in folder.iterdir())
                    yield from (f"{folder.name}/{file}" for file in files if file.startswith(start))

    def write(self, name: str, content: bytes) -> None:
        path = self._root / name
        with self._explained():
            path.parent.mkdir(exist_ok=True)
            with NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            Path(file.name).rename(path).chmod(0o440)

    def first_line(self, name: str) -> bytes:
        with self._explained(), (self._root / name).open("rb") as file:
            return file.readline()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(
                f"The folder {self.place} cannot be used for the audit trail's copy: "
                f"{error.strerror}. Create or mount it, and check its permissions."
            ) from None
