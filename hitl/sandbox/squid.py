"""The proxy's configuration: which requests `allow_hosts` admits."""

import re
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network, IPv6Network, ip_network

from hitl.sandbox.hosts import Address, Host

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


def configuration(port: int, hosts: list[Host]) -> str:
    lines = [_SETTINGS, f"http_port 127.0.0.1:{port}", f"hosts_file {HOSTS_FILE}"]
    places = [(host, each) for host in hosts for each in host.ports]
    for number, (host, each) in enumerate(places):
        listed = [other.address for other in hosts if other.address and each in other.ports]
        lines += _rules(number, host, each, listed)
    return "\n".join([*lines, "http_access deny all", ""])


def internal(but: Iterable[Address] = ()) -> list[Network]:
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


def _rules(number: int, host: Host, port: int, listed: list[Address]) -> Iterator[str]:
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
        yield from (f"acl internal{number} dst {network}" for network in internal(but=listed))
        yield f"http_access deny {place} internal{number}"
    yield f"http_access allow {place}"
