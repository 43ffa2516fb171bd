"""The proxy through which a sandbox reaches the hosts in `allow_hosts`.

A sandbox has no network of its own. It gets a Unix socket, which socat connects to a squid that is
started for this run and refuses every other host.
"""

import os
import re
import shlex
import socket
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from subprocess import DEVNULL

from hitl.errors import SandboxError
from hitl.sandbox.cgroups import Cgroup
from hitl.sandbox.cleanup import (
    CleanupProcess,
    chown_to_nobody,
    require_program,
    unprivileged_prefix,
)
from hitl.sandbox.config import Address, AllowedHost, SandboxConfig

HOSTS_FILE = "/etc/hosts"

_MAX_REFUSALS = 100
_MAX_CONNECTIONS = 64
_SENTINEL_SECONDS = 2
_MEMORY_MB = 128
# These are the ranges outside the public internet, and the IPv6 ranges that lead into IPv4.
_INTERNAL_NETWORKS = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.168.0.0/16 198.18.0.0/15 168.63.129.16/32 224.0.0.0/3
    ::/128 ::1/128 64:ff9b::/96 64:ff9b:1::/48 2001::/32 2002::/16 fc00::/7 fe80::/9 ff00::/8
"""
_SQUID_SETTINGS = """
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


class EgressProxy:
    """The squid and socat processes of one run. Creating the object starts both."""

    def __init__(self, cleanup: CleanupProcess, config: SandboxConfig) -> None:
        self._cleanup = cleanup
        self._prefix = unprivileged_prefix()
        if not config.is_container:
            cgroup = Cgroup(cleanup, "proxy", config.cpus, _MEMORY_MB, 2 * _MAX_CONNECTIONS)
            self._prefix = [*cgroup.command_prefix(), *self._prefix]
        self._port = 0
        self._sentinel_host = f"{cleanup.name}.invalid"
        self._refused: dict[str, None] = {}
        self._startup_log: deque[str] = deque(maxlen=5)
        self._listening = False
        self._ready_or_exited, self._sentinel_logged = threading.Event(), threading.Event()
        self.folder = cleanup.folder / "egress"
        """The folder with the proxy's socket, which is mounted in the sandbox."""
        # Another process may take the free port before squid binds it, so there are three tries.
        if not any(self._start_squid(config.hosts) for _ in range(3)):
            raise SandboxError(f"squid did not start: {' '.join(self._startup_log)}")
        self._start_socat()

    def collect_refusals(self) -> tuple[str, ...]:
        """Returns each `host:port` that squid has refused.

        squid logs a request after answering it. To be sure that the log is complete, this method
        sends one last request, which squid refuses, and waits for that line.
        """
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port), 1) as proxy:
            proxy.sendall(f"GET http://{self._sentinel_host}:1/ HTTP/1.0\r\n\r\n".encode())
            self._sentinel_logged.wait(_SENTINEL_SECONDS)
        return tuple(self._refused)

    def _start_squid(self, hosts: list[AllowedHost]) -> bool:
        name, self._port = self._cleanup.name, _free_port()
        self._ready_or_exited.clear()
        file = self._cleanup.folder / "squid.conf"
        file.write_text(_squid_config(self._port, hosts))
        chown_to_nobody(file)
        command = [require_program("squid", "squid"), "-N", "-d1", "-n", name, "-f", str(file)]
        self._cleanup.register(f"rm -f {shlex.quote(f'/dev/shm/{name}-')}*")
        log, write_end = os.pipe()
        chown_to_nobody(write_end)  # squid opens /dev/stdout again, as `nobody`.
        threading.Thread(target=self._read_log, args=[log], daemon=True).start()
        try:
            self._cleanup.start([*self._prefix, *command], stdout=write_end, stderr=write_end)
        finally:
            os.close(write_end)
        # Only the log proves readiness, since a connection might reach another run's proxy.
        self._ready_or_exited.wait(self._cleanup.seconds_to_start)
        return self._listening

    def _start_socat(self) -> None:
        self.folder.mkdir()
        self.folder.chmod(0o755)
        chown_to_nobody(self.folder)
        path = self.folder / "socket"
        listen = f"UNIX-LISTEN:{path},fork,mode=666,backlog=128,max-children={_MAX_CONNECTIONS}"
        command = [require_program("socat", "socat"), listen, f"TCP:127.0.0.1:{self._port}"]
        self._cleanup.start([*self._prefix, *command], stdout=DEVNULL, stderr=DEVNULL)
        while not path.exists():
            if not self._cleanup.seconds_to_start:
                raise SandboxError(f"socat did not make {path}. Set TMPDIR to a short, plain path.")
            time.sleep(0.002)

    def _read_log(self, log: int) -> None:
        """Reads squid's log until squid exits, and records its readiness and its refusals."""
        with open(log, encoding="ascii", errors="replace") as lines:
            for line in lines:
                verdict, _, destination = line.strip().partition(" ")
                if not self._listening:
                    self._startup_log.append(line.strip())
                    if "Accepting HTTP Socket connections" in line:
                        self._listening = True
                        self._ready_or_exited.set()
                elif destination.startswith(self._sentinel_host):
                    self._sentinel_logged.set()
                elif verdict.startswith("TCP_DENIED") and len(self._refused) < _MAX_REFUSALS:
                    self._refused[destination] = None
        self._ready_or_exited.set()


def internal_networks(excluding: Iterable[Address] = ()) -> list[IPv4Network | IPv6Network]:
    """Returns the address ranges that are not on the public internet, minus `excluding`."""
    networks = [ip_network(cidr) for cidr in _INTERNAL_NETWORKS.split()]
    for address in excluding:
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


def _squid_config(listen_port: int, hosts: list[AllowedHost]) -> str:
    lines = [_SQUID_SETTINGS, f"http_port 127.0.0.1:{listen_port}", f"hosts_file {HOSTS_FILE}"]
    destinations = [(host, port) for host in hosts for port in host.ports]
    for number, (host, port) in enumerate(destinations):
        listed = [other.address for other in hosts if other.address and port in other.ports]
        lines += _access_rules(number, host, port, listed)
    return "\n".join([*lines, "http_access deny all", ""])


def _access_rules(
    number: int, host: AllowedHost, port: int, listed: list[Address]
) -> Iterator[str]:
    """Yields the lines of squid's configuration that allow one host and port.

    `-n` stops squid from resolving a name that is not allowed, since DNS queries could leak data.
    """
    destination = f"host{number} port{number}"
    yield f"acl port{number} port {port}"
    if host.address:
        yield f"acl host{number} dst -n {host.address}"
    else:
        pattern = re.sub(r"^\*", ".+", host.name.replace(".", "[.]"))
        yield f"acl host{number} dstdom_regex -n -i ^{pattern}$"
    if not host.address and host.name != "localhost":
        # A name may resolve to several addresses, so one unlisted internal address denies it.
        yield from (f"acl internal{number} dst {network}" for network in internal_networks(listed))
        yield f"http_access deny {destination} internal{number}"
    yield f"http_access allow {destination}"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
