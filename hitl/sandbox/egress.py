"""The one way out of a sandbox: a unix socket, through socat, to a squid of the run's own."""

import os
import shlex
import socket
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress

from hitl.errors import SandboxError
from hitl.sandbox import squid
from hitl.sandbox.bounds import Bounds
from hitl.sandbox.cgroups import Cgroup
from hitl.sandbox.hosts import Host
from hitl.sandbox.janitor import Janitor, hand_over, program, unprivileged

_MOST_REFUSALS = 100
_MOST_CONNECTIONS = 64
_LAST_WORD_SECONDS = 2
_MEMORY_MB = 128


class Proxy:
    def __init__(self, janitor: Janitor, bounds: Bounds) -> None:
        self._janitor = janitor
        self._confined = unprivileged()
        if not bounds.has_engine:
            cgroup = Cgroup(janitor, "proxy", bounds.cpus, _MEMORY_MB, 2 * _MOST_CONNECTIONS)
            self._confined = [*cgroup.entering(), *self._confined]
        self._port = 0
        self._last_word = f"{janitor.name}.invalid"
        self._refused: dict[str, None] = {}
        self._complaints: deque[str] = deque(maxlen=5)
        self._listening = False
        self._settled, self._heard_all = threading.Event(), threading.Event()
        self.folder = janitor.folder / "egress"
        """Holds the socket."""
        # A port that was free may be taken before squid has it.
        if not any(self._start_squid(bounds.hosts) for _ in range(3)):
            raise SandboxError(f"squid did not start: {' '.join(self._complaints)}")
        self._start_socat()

    def refused(self) -> tuple[str, ...]:
        """squid logs after it answers, so we are refused once ourselves and wait to see that."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port), 1) as proxy:
            proxy.sendall(f"GET http://{self._last_word}:1/ HTTP/1.0\r\n\r\n".encode())
            self._heard_all.wait(_LAST_WORD_SECONDS)
        return tuple(self._refused)

    def _start_squid(self, hosts: list[Host]) -> bool:
        name, self._port = self._janitor.name, _free_port()
        self._settled.clear()
        config = self._janitor.folder / "squid.conf"
        config.write_text(squid.configuration(self._port, hosts))
        hand_over(config)
        command = [program("squid", "squid"), "-N", "-d1", "-n", name, "-f", str(config)]
        self._janitor.afterwards(f"rm -f {shlex.quote(f'/dev/shm/{name}-')}*")
        log, its_end = os.pipe()
        hand_over(its_end)  # It opens /dev/stdout anew.
        threading.Thread(target=self._follow, args=[log], daemon=True).start()
        try:
            self._janitor.start([*self._confined, *command], stdout=its_end, stderr=its_end)
        finally:
            os.close(its_end)
        # Its own word, not a connection: the port may have gone to another run's proxy.
        self._settled.wait(self._janitor.seconds_to_start)
        return self._listening

    def _start_socat(self) -> None:
        self.folder.mkdir()
        self.folder.chmod(0o755)
        hand_over(self.folder)
        door = self.folder / "socket"
        listen = f"UNIX-LISTEN:{door},fork,mode=666,backlog=128,max-children={_MOST_CONNECTIONS}"
        self._janitor.start(
            [*self._confined, program("socat", "socat"), listen, f"TCP:127.0.0.1:{self._port}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while not door.exists():
            if not self._janitor.seconds_to_start:
                raise SandboxError(f"socat did not make {door}. Set TMPDIR to a short, plain path.")
            time.sleep(0.002)

    def _follow(self, log: int) -> None:
        with open(log, encoding="ascii", errors="replace") as lines:
            for line in lines:
                verdict, _, place = line.strip().partition(" ")
                if not self._listening:
                    self._complaints.append(line.strip())
                    if "Accepting HTTP Socket connections" in line:
                        self._listening = True
                        self._settled.set()
                elif place.startswith(self._last_word):
                    self._heard_all.set()
                elif verdict.startswith("TCP_DENIED") and len(self._refused) < _MOST_REFUSALS:
                    self._refused[place] = None
        self._settled.set()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
