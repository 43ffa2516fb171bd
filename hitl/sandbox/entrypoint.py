"""The shell script that is a sandbox's first process, and the worker's side of its streams.

Files and results pass through the script's standard streams, so the worker never opens a path that
the untrusted program made. A random marker divides each stream:

    stdin    MARKER, a tar archive of the files, then a newline that lets the program start
    stderr   the runtime's errors, MARKER, the program's stderr
    stdout   the program's stdout, MARKER, then the report: the limits reached, MARKER, and for
             each output file its four-digit number, its bytes and MARKER

The marker is kept out of command lines, which a program might print by chance. A program that finds
the marker in memory can falsify only its own report.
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

ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": str(WORK_DIR),
    "TMPDIR": str(WORK_DIR),
    "USER": "nobody",
    "LANG": "C.UTF-8",
    # Buffered output would be lost when a program is killed.
    "PYTHONUNBUFFERED": "1",
}

_PAGE_BYTES = 4096
_CHUNK_BYTES = 1 << 16
_FRAMING_BYTES = 64 * 1024
_STARTUP_ERROR_BYTES = 2000
_REPORT_SECONDS = 5
_PROXY_PORT = 3128
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")

Files = Mapping[str, str | bytes]


class Entrypoint:
    """The script of one run, which unpacks the files, runs the program and writes the report."""

    def __init__(
        self, config: SandboxConfig, archive: bytes, outputs: dict[str, PurePosixPath]
    ) -> None:
        self.marker = secrets.token_hex(16).encode()
        self.stdin = b"%s\n%s" % (self.marker, archive)
        self.max_report_bytes = config.disk_mb * MB * bool(outputs) + _FRAMING_BYTES
        """The most bytes to keep of the script's report, which contains the output files."""
        self._config = config
        self._archive_bytes = len(archive)
        self._outputs = outputs

    def wrap(self, command: Sequence[str]) -> list[str]:
        """Returns the command line that runs `command` through the script."""
        return ["/bin/sh", "-c", "\n".join(self._script()), "sandbox", *command]

    def parse_report(self, report: bytearray) -> tuple[set[Limit], dict[str, bytes]]:
        """Returns the limits reached and the output files, leaving out any truncated file."""
        parts: list[memoryview] = []
        start = 0
        while len(parts) <= len(self._outputs) and (end := report.find(self.marker, start)) >= 0:
            parts.append(memoryview(report)[start:end])
            start = end + len(self.marker)
        notes = bytes(parts[0][:_FRAMING_BYTES]).split() if parts else []
        reportable: tuple[Limit, ...] = ("processes", "disk")
        names = {b"%04d" % number: name for number, name in enumerate(self._outputs)}
        return (
            {limit for limit in reportable if limit.encode() in notes},
            {name: bytes(part[4:]) for part in parts[1:] if (name := names.get(bytes(part[:4])))},
        )

    def _script(self) -> Iterator[str]:
        yield '[ $$ = 1 ] || { echo "It has no process namespace of its own." >&2; exit 1; }'
        yield "read -r marker || exit"
        if self._archive_bytes:
            yield f"head -c {self._archive_bytes} | tar -xf - || exit"
        if self._config.allow_hosts:
            yield 'command -v socat >/dev/null || { echo "Install socat in it." >&2; exit 1; }'
            listen = f"TCP-LISTEN:{_PROXY_PORT},bind=127.0.0.1,fork,backlog=128"
            yield f"socat {listen} UNIX-CONNECT:{EGRESS_DIR}/socket >/dev/null 2>&1 &"
            yield f"until socat -u /dev/null TCP:127.0.0.1:{_PROXY_PORT} 2>/dev/null; do :; done"
            for name in _PROXY_VARIABLES:
                yield f"export {name}=http://127.0.0.1:{_PROXY_PORT}"
        yield "printf $marker >&2; read -r go || exit"
        yield 'exec 3>&2 2>/dev/null; (exec "$@" </dev/null 2>&3 3>&-); status=$?'
        yield "set -- /proc/[0-9]*/task/*; kill -9 -1; wait"
        yield "printf $marker"
        yield f"[ $# -ge {self._config.processes - 1} ] && echo processes"
        yield "echo > $marker || echo disk"
        yield "printf $marker"
        for number, path in enumerate(self._outputs.values()):
            file, *folders = (shlex.quote(f"./{part}") for part in (path, *path.parents[:-1]))
            regular = " && ".join(f"[ ! -L {part} ]" for part in (file, *folders))
            yield (
                f"{regular} && [ -f {file} ] && [ -r {file} ] && "
                f"printf {number:04} && head -c {self.max_report_bytes} {file} && printf $marker"
            )
        yield "exit $status"


class ProcessStreams:
    """Writes the script's input and reads its output, in bounded time and memory."""

    def __init__(self, config: SandboxConfig, entry: Entrypoint, seconds_to_start: float) -> None:
        self.stdout = _BoundedBuffer(limits.SANDBOX_STREAM_BYTES)
        self.stderr = _BoundedBuffer(limits.SANDBOX_STREAM_BYTES)
        self.startup_errors = _BoundedBuffer(_STARTUP_ERROR_BYTES)
        self.report = _BoundedBuffer(entry.max_report_bytes)
        self.started = False
        """Whether the program was told to start. If False, it certainly did not run."""
        self._timeout = config.timeout
        self._unsent = memoryview(entry.stdin)
        self._out = _StreamSplitter(entry.marker, self.stdout, self.report)
        self._err = _StreamSplitter(entry.marker, self.startup_errors, self.stderr)
        self._deadline = time.monotonic() + seconds_to_start

    def communicate(self, process: subprocess.Popen[bytes]) -> int | None:
        """Returns the process's exit status, or None if it timed out and must still be killed."""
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
                if self._err.is_past_marker and not self.started:
                    self._start_program(stdin)
        self._out.flush()
        self._err.flush()
        return _wait_for_status(process, self._seconds_left())

    def _seconds_left(self) -> float:
        """Returns the time left, with extra time to copy outputs once the program has ended."""
        return self._deadline + _REPORT_SECONDS * self._out.is_past_marker - time.monotonic()

    def _start_program(self, stdin: int) -> None:
        self.started = True
        self._deadline = time.monotonic() + self._timeout
        with suppress(BrokenPipeError):
            os.write(stdin, b"\n")

    def _send(self, stdin: int) -> bool:
        with suppress(BrokenPipeError):
            self._unsent = self._unsent[os.write(stdin, self._unsent[:_CHUNK_BYTES]) :]
            return bool(self._unsent)
        return False


def pack_files(files: Files, disk_mb: int) -> bytes:
    """Returns the input files as a tar archive, or empty bytes if there are none."""
    contents = {path: _as_bytes(name, files[name]) for name, path in validate_paths(files).items()}
    if clash := next((path for path in contents if contents.keys() & path.parents), None):
        raise InvalidInput(f"`files` has {str(clash)!r} inside another file. Rename one.")
    size = sum(-(-len(content) // _PAGE_BYTES) * _PAGE_BYTES for content in contents.values())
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
    """Returns each file name's path, and refuses a name that leads outside the working folder."""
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


class _BoundedBuffer:
    """A buffer that keeps the first `max_bytes` of a stream and drops the rest."""

    def __init__(self, max_bytes: int) -> None:
        self.content = bytearray()
        self.is_truncated = False
        self._max_bytes = max_bytes

    def add(self, chunk: bytes) -> None:
        room = self._max_bytes - len(self.content)
        self.content += chunk[:room]
        self.is_truncated |= len(chunk) > room

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


class _StreamSplitter:
    """Copies a stream into one buffer up to the first marker, and into another after it."""

    def __init__(self, marker: bytes, before: _BoundedBuffer, after: _BoundedBuffer) -> None:
        self.is_past_marker = False
        self._marker, self._before, self._after = marker, before, after
        self._pending = b""

    def receive(self, pipe: int) -> bool:
        """Reads one chunk from the pipe, and returns False at the end of the stream."""
        chunk = os.read(pipe, _CHUNK_BYTES)
        if self.is_past_marker:
            self._after.add(chunk)
        else:
            before, marker, after = (self._pending + chunk).partition(self._marker)
            self.is_past_marker = bool(marker)
            certain = len(before) if marker else max(len(before) - len(self._marker), 0)
            self._before.add(before[:certain])
            self._pending = before[certain:]
            self._after.add(after)
        return bool(chunk)

    def flush(self) -> None:
        self._before.add(self._pending)


def _as_bytes(name: str, content: object) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="replace")
    if isinstance(content, bytes):
        return content
    raise InvalidInput(f"Give the content of {name!r} as str or bytes.")


def _wait_for_status(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Returns the exit status, or None after `seconds`. The process is left unreaped.

    Its pid therefore cannot pass to another process before cleanup kills its process group.
    """
    deadline = time.monotonic() + seconds
    while not (ended := os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.0005)
    return ended.si_status if ended.si_code == os.CLD_EXITED else 128 + ended.si_status
