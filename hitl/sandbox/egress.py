"""The proxy's configuration: which requests `allow_hosts` admits.

JOINED: The one way out of a sandbox: a unix socket, through socat, to a squid of the run's own.
"""

import os
import re
import shlex
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network

from hitl.errors import SandboxError
from hitl.sandbox.cgroups import Cgroup
from hitl.sandbox.cleanup import (
    CleanupProcess,
    chown_to_nobody,
    require_program,
    unprivileged_prefix,
)
from hitl.sandbox.config import Address, AllowedHost, SandboxConfig

Network = IPv4Network | IPv6Network

HOSTS_FILE = "/etc/hosts"
# What is not the public internet, and the IPv6 ranges that are gateways into IPv4.
_INTERNAL = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.168.0.0/16 198.18.0.0/15 168.63.129.16/32 224.0.0.0/3
    ::/128 ::1/128 64:ff9b::/96 64:ff9b:1::/48 2001::/32 2002::/16 fc00::/7 fe80::/9 ff00::/8
"""
_SETTINGS = """
visible_hostname sandbox
pid_filename none
netdb_filename none
pinger_enable off
cache deny all
cache_mem 0
max_filedescriptors 1024
via off
forwarded_for delete
httpd_suppress_version_string on
cache_log /dev/null
logformat verdicts %Ss %>rd:%>rP
access_log stdio:/dev/stdout logformat=verdicts buffer-size=0KB
"""


def squid_config(port: int, hosts: list[AllowedHost]) -> str:
    lines = [_SETTINGS, f"http_port 127.0.0.1:{port}", f"hosts_file {HOSTS_FILE}"]
    places = [(host, each) for host in hosts for each in host.ports]
    for number, (host, each) in enumerate(places):
        listed = [other.address for other in hosts if other.address and each in other.ports]
        lines += _rules(number, host, each, listed)
    return "\n".join([*lines, "http_access deny all", ""])


def internal_networks(but: Iterable[Address] = ()) -> list[Network]:
    networks = [ip_network(each) for each in _INTERNAL.split()]
    for address in but:
        networks = [
            part
            for network in networks
            for part in (
                network.address_exclude(ip_network(address))  # type: ignore[arg-type]
                if address in network
                else [network]
            )
        ]
    return networks


def _rules(number: int, host: AllowedHost, port: int, listed: list[Address]) -> Iterator[str]:
    """Only a name that is allowed is ever looked up (hence -n), or DNS would be a way out."""
    place = f"host{number} port{number}"
    yield f"acl port{number} port {port}"
    if host.address:
        yield f"acl host{number} dst -n {host.address}"
    else:
        pattern = re.sub(r"^\*", ".+", host.name.replace(".", "[.]"))
        yield f"acl host{number} dstdom_regex -n -i ^{pattern}$"
    if not host.address and host.name != "localhost":
        # Denying the rest, not allowing the listed: a name may have one address of each kind.
        yield from (
            f"acl internal{number} dst {network}" for network in internal_networks(but=listed)
        )
        yield f"http_access deny {place} internal{number}"
    yield f"http_access allow {place}"


_MOST_REFUSALS = 100
_MOST_CONNECTIONS = 64
_LAST_WORD_SECONDS = 2
_MEMORY_MB = 128


class EgressProxy:
    def __init__(self, janitor: CleanupProcess, bounds: SandboxConfig) -> None:
        self._janitor = janitor
        self._confined = unprivileged_prefix()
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

    def _start_squid(self, hosts: list[AllowedHost]) -> bool:
        name, self._port = self._janitor.name, _free_port()
        self._settled.clear()
        config = self._janitor.folder / "squid.conf"
        config.write_text(squid_config(self._port, hosts))
        chown_to_nobody(config)
        command = [require_program("squid", "squid"), "-N", "-d1", "-n", name, "-f", str(config)]
        self._janitor.afterwards(f"rm -f {shlex.quote(f'/dev/shm/{name}-')}*")
        log, its_end = os.pipe()
        chown_to_nobody(its_end)  # It opens /dev/stdout anew.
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
        chown_to_nobody(self.folder)
        door = self.folder / "socket"
        listen = f"UNIX-LISTEN:{door},fork,mode=666,backlog=128,max-children={_MOST_CONNECTIONS}"
        self._janitor.start(
            [
                *self._confined,
                require_program("socat", "socat"),
                listen,
                f"TCP:127.0.0.1:{self._port}",
            ],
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
