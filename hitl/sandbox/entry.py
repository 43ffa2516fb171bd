"""The shell script that is every sandbox's first process, and what it reports.

All passes through its standard streams, so the worker never opens a path that the program made.
A random mark divides each stream:

    stdin    the archive of files, then a line when the worker has heard that all is ready
    stderr   the runtime's complaints, MARK, the program's
    stdout   the program's, MARK, notes, MARK, and for each output: its number, a line end, it, MARK

The program can read the mark, but can falsify only its own report with it.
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
        self.archive = archive
        self.most_bytes = bounds.disk_mb * MB + _FRAMING_BYTES
        """Of the report. Only a file with holes can make it longer, and then it is cut short."""
        self._bounds = bounds
        self._outputs = outputs

    def around(self, command: Sequence[str]) -> list[str]:
        return ["/bin/sh", "-c", "\n".join(self._script()), "sandbox", *command]

    def read(self, report: bytes) -> tuple[set[Limit], dict[str, bytes]]:
        """From what followed the first mark on stdout. A part that was cut short is left out."""
        *parts, _ = report.split(self.mark, len(self._outputs) + 1)
        notes = parts[0].split(maxsplit=2) if parts else []
        seen: tuple[Limit, ...] = ("processes", "disk")
        names = {b"%d" % number: name for number, name in enumerate(self._outputs)}
        numbered = (part.partition(b"\n") for part in parts[1:])
        return (
            {limit for limit in seen if limit.encode() in notes},
            {names[number]: content for number, _, content in numbered if number in names},
        )

    def _script(self) -> Iterator[str]:
        mark = self.mark.decode()
        yield '[ $$ = 1 ] || { echo "It has no process namespace of its own." >&2; exit 1; }'
        if self.archive:
            yield f"head -c {len(self.archive)} | tar -xf - || exit"
        if self._bounds.allow_hosts:
            yield 'command -v socat >/dev/null || { echo "Install socat in it." >&2; exit 1; }'
            listen = f"TCP-LISTEN:{_PROXY_PORT},bind=127.0.0.1,fork,backlog=128"
            yield f"socat {listen} UNIX-CONNECT:{EGRESS}/socket >/dev/null 2>&1 &"
            yield f"until socat -u /dev/null TCP:127.0.0.1:{_PROXY_PORT} 2>/dev/null; do :; done"
            yield from (f"export {name}=http://127.0.0.1:{_PROXY_PORT}" for name in _PROXIES)
        yield f"printf {mark} >&2; read -r go || exit"
        yield 'exec 3>&2 2>/dev/null; (exec "$@" </dev/null 2>&3 3>&-); status=$?'
        yield "set -- /proc/[0-9]*/task/*; kill -9 -1; wait"
        yield f"printf {mark}"
        yield f"[ $# -ge {self._bounds.processes - 1} ] && echo processes"
        yield f"echo > {mark} || echo disk"
        yield f"printf {mark}"
        for number, path in enumerate(self._outputs.values()):
            file, *folders = (shlex.quote(f"./{each}") for each in (path, *path.parents[:-1]))
            regular = " && ".join(f"[ ! -L {each} ]" for each in (file, *folders))
            yield (
                f"{regular} && [ -f {file} ] && [ -r {file} ] && "
                f"echo {number} && head -c {self.most_bytes} {file} && printf {mark}"
            )
        yield "exit $status"
