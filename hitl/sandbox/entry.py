"""The shell script that is every sandbox's first process, and what it reports.

All passes through its standard streams, so the worker never opens a path that the program made.
A random mark divides each stream:

    stdin    the mark, the archive of files, then a line when the worker has heard that all is ready
    stderr   the runtime's complaints, MARK, the program's
    stdout   the program's, MARK, notes, MARK, and for each output: four digits, its bytes, MARK

The mark is in no command line, which a program might print by chance. One that digs it out of
memory can falsify only its own report.
"""

import secrets
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from hitl.sandbox.bounds import EGRESS, MB, WORK, Bounds
from hitl.sandbox.result import Limit

_FRAMING_BYTES = 64 * 1024
_PROXY_PORT = 3128
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")

ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": str(WORK),
    "TMPDIR": str(WORK),
    "USER": "nobody",
    "LANG": "C.UTF-8",
    # Or what it printed before it was killed would be lost.
    "PYTHONUNBUFFERED": "1",
}


class Entry:
    def __init__(self, bounds: Bounds, archive: bytes, outputs: dict[str, PurePosixPath]) -> None:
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
            yield f"socat {listen} UNIX-CONNECT:{EGRESS}/socket >/dev/null 2>&1 &"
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
