"""The files that go in, and the names of those that come out.

JOINED: The shell script that is every sandbox's first process, and what it reports.

All passes through its standard streams, so the worker never opens a path that the program made.
A random mark divides each stream:

    stdin    the mark, the archive of files, then a line when the worker has heard that all is ready
    stderr   the runtime's complaints, MARK, the program's
    stdout   the program's, MARK, notes, MARK, and for each output: four digits, its bytes, MARK

The mark is in no command line, which a program might print by chance. One that digs it out of
memory can falsify only its own report.

JOINED: Feeds and drains a sandbox's first process, in bounded time and memory.
"""

import io
import os
import secrets
import selectors
import shlex
import subprocess
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from hitl import limits
from hitl.errors import InvalidInput, TooLarge
from hitl.sandbox.config import EGRESS_DIR, MB, WORK_DIR, SandboxConfig
from hitl.sandbox.result import Limit

Files = Mapping[str, str | bytes]

_PAGE = 4096


def pack_files(files: Files, disk_mb: int) -> bytes:
    """A tar archive, or nothing if there are no files."""
    contents = {path: _as_bytes(name, files[name]) for name, path in validate_paths(files).items()}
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


def validate_paths(names: Iterable[str]) -> dict[str, PurePosixPath]:
    if isinstance(names, str):
        raise InvalidInput(f"Give a list of names, like [{names!r}].")
    paths = {name: PurePosixPath(name) for name in names}
    if len(paths) > limits.SANDBOX_FILES:
        raise TooLarge(f"A run takes {limits.SANDBOX_FILES} files each way. Use an archive.")
    for name, path in paths.items():
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in str(path):
            raise InvalidInput(
                f'{name!r} is not a path inside {WORK_DIR}. Write it like "out/a.csv".'
            )
    return paths


def _as_bytes(name: str, content: object) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="replace")
    if isinstance(content, bytes):
        return content
    raise InvalidInput(f"Give the content of {name!r} as str or bytes.")


_FRAMING_BYTES = 64 * 1024
_PROXY_PORT = 3128
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")

ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": str(WORK_DIR),
    "TMPDIR": str(WORK_DIR),
    "USER": "nobody",
    "LANG": "C.UTF-8",
    # Or what it printed before it was killed would be lost.
    "PYTHONUNBUFFERED": "1",
}


class Entrypoint:
    def __init__(
        self, bounds: SandboxConfig, archive: bytes, outputs: dict[str, PurePosixPath]
    ) -> None:
        self.mark = secrets.token_hex(16).encode()
        self.stdin = b"%s\n%s" % (self.mark, archive)
        self.most_bytes = bounds.disk_mb * MB * bool(outputs) + _FRAMING_BYTES
        """Of the report. Only a file with holes can make it longer, and then it is cut short."""
        self._bounds = bounds
        self._archive_bytes = len(archive)
        self._outputs = outputs

    def around(self, command: Sequence[str]) -> list[str]:
        return ["/bin/sh", "-c", "\n".join(self._script()), "sandbox", *command]

    def read(self, report: bytearray) -> tuple[set[Limit], dict[str, bytes]]:
        """From what followed the first mark on stdout. A part that was cut short is left out."""
        parts: list[memoryview] = []
        start = 0
        while len(parts) <= len(self._outputs) and (end := report.find(self.mark, start)) >= 0:
            parts.append(memoryview(report)[start:end])
            start = end + len(self.mark)
        notes = bytes(parts[0][:_FRAMING_BYTES]).split() if parts else []
        seen: tuple[Limit, ...] = ("processes", "disk")
        names = {b"%04d" % number: name for number, name in enumerate(self._outputs)}
        return (
            {limit for limit in seen if limit.encode() in notes},
            {name: bytes(part[4:]) for part in parts[1:] if (name := names.get(bytes(part[:4])))},
        )

    def _script(self) -> Iterator[str]:
        yield '[ $$ = 1 ] || { echo "It has no process namespace of its own." >&2; exit 1; }'
        yield "read -r mark || exit"
        if self._archive_bytes:
            yield f"head -c {self._archive_bytes} | tar -xf - || exit"
        if self._bounds.allow_hosts:
            yield 'command -v socat >/dev/null || { echo "Install socat in it." >&2; exit 1; }'
            listen = f"TCP-LISTEN:{_PROXY_PORT},bind=127.0.0.1,fork,backlog=128"
            yield f"socat {listen} UNIX-CONNECT:{EGRESS_DIR}/socket >/dev/null 2>&1 &"
            yield f"until socat -u /dev/null TCP:127.0.0.1:{_PROXY_PORT} 2>/dev/null; do :; done"
            yield from (f"export {name}=http://127.0.0.1:{_PROXY_PORT}" for name in _PROXIES)
        yield "printf $mark >&2; read -r go || exit"
        yield 'exec 3>&2 2>/dev/null; (exec "$@" </dev/null 2>&3 3>&-); status=$?'
        yield "set -- /proc/[0-9]*/task/*; kill -9 -1; wait"
        yield "printf $mark"
        yield f"[ $# -ge {self._bounds.processes - 1} ] && echo processes"
        yield "echo > $mark || echo disk"
        yield "printf $mark"
        for number, path in enumerate(self._outputs.values()):
            file, *folders = (shlex.quote(f"./{each}") for each in (path, *path.parents[:-1]))
            regular = " && ".join(f"[ ! -L {each} ]" for each in (file, *folders))
            yield (
                f"{regular} && [ -f {file} ] && [ -r {file} ] && "
                f"printf {number:04} && head -c {self.most_bytes} {file} && printf $mark"
            )
        yield "exit $status"


_CHUNK = 1 << 16
_COMPLAINT_BYTES = 2000
_COLLECTING_SECONDS = 5


class BoundedBuffer:
    """The start of a stream."""

    def __init__(self, most: int) -> None:
        self.content = bytearray()
        self.is_cut = False
        self._most = most

    def add(self, chunk: bytes) -> None:
        room = self._most - len(self.content)
        self.content += chunk[:room]
        self.is_cut |= len(chunk) > room

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


class _Divided:
    """A stream, before and after the first mark in it."""

    def __init__(self, mark: bytes, before: BoundedBuffer, after: BoundedBuffer) -> None:
        self.is_past_mark = False
        self._mark, self._before, self._after = mark, before, after
        self._undecided = b""

    def receive(self, pipe: int) -> bool:
        """Whether there may be more."""
        self.add(chunk := os.read(pipe, _CHUNK))
        return bool(chunk)

    def add(self, chunk: bytes) -> None:
        if self.is_past_mark:
            self._after.add(chunk)
            return
        before, mark, after = (self._undecided + chunk).partition(self._mark)
        self.is_past_mark = bool(mark)
        certain = len(before) if mark else max(len(before) - len(self._mark), 0)
        self._before.add(before[:certain])
        self._undecided = before[certain:]
        self._after.add(after)

    def end(self) -> None:
        self._before.add(self._undecided)


class ProcessStreams:
    def __init__(self, bounds: SandboxConfig, entry: Entrypoint, seconds_to_start: float) -> None:
        self.stdout = BoundedBuffer(limits.SANDBOX_STREAM_BYTES)
        self.stderr = BoundedBuffer(limits.SANDBOX_STREAM_BYTES)
        self.complaints = BoundedBuffer(_COMPLAINT_BYTES)
        self.report = BoundedBuffer(entry.most_bytes)
        self.started = False
        """If not, the program certainly did not run."""
        self._timeout = bounds.timeout
        self._unsent = memoryview(entry.stdin)
        self._out = _Divided(entry.mark, self.stdout, self.report)
        self._err = _Divided(entry.mark, self.complaints, self.stderr)
        self._deadline = time.monotonic() + seconds_to_start

    def carry_out(self, process: subprocess.Popen[bytes]) -> int | None:
        """Its exit status, or None if it is out of time and has yet to be killed."""
        assert process.stdin
        assert process.stdout
        assert process.stderr
        stdin = process.stdin.fileno()
        os.set_blocking(stdin, False)
        with selectors.DefaultSelector() as selector:
            selector.register(stdin, selectors.EVENT_WRITE, self._send)
            selector.register(process.stdout, selectors.EVENT_READ, self._out.receive)
            selector.register(process.stderr, selectors.EVENT_READ, self._err.receive)
            while selector.get_map() and (left := self._seconds_left()) > 0:
                for key, _ in selector.select(left):
                    if not key.data(key.fd):
                        selector.unregister(key.fd)
                if self._err.is_past_mark and not self.started:
                    self._let_it_start(stdin)
        self._out.end()
        self._err.end()
        return _status(process, self._seconds_left())

    def _seconds_left(self) -> float:
        """A program that ended in time is not failed for how long its outputs take."""
        return self._deadline + _COLLECTING_SECONDS * self._out.is_past_mark - time.monotonic()

    def _let_it_start(self, stdin: int) -> None:
        self.started = True
        self._deadline = time.monotonic() + self._timeout
        with suppress(BrokenPipeError):
            os.write(stdin, b"\n")

    def _send(self, stdin: int) -> bool:
        with suppress(BrokenPipeError):
            self._unsent = self._unsent[os.write(stdin, self._unsent[:_CHUNK]) :]
            return bool(self._unsent)
        return False


def _status(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Leaves it unreaped, for the janitor's sake."""
    deadline = time.monotonic() + seconds
    while not (ended := os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.0005)
    return ended.si_status if ended.si_code == os.CLD_EXITED else 128 + ended.si_status
