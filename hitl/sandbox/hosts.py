"""An entry of `allow_hosts`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

Address = IPv4Address | IPv6Address

_ENTRY = re.compile(r"(?P<host>[^:\[\]]+|\[[0-9a-f:]+\])(:(?P<port>[0-9]{1,5}))?")
# A last label of digits would be read as an address by some resolvers.
_NAME = re.compile(r"(\*\.[a-z0-9_-]+\.)?([a-z0-9_-]+\.)*[a-z][a-z0-9-]*")
_WEB_PORTS = (80, 443)


@dataclass(frozen=True)
class Host:
    name: str
    ports: tuple[int, ...]
    address: Address | None = None
    """Set if the name is an address."""

    @classmethod
    def parse(cls, entry: str) -> "Host":
        if match := _ENTRY.fullmatch(entry.strip().lower()):
            name = match["host"].strip("[]").removesuffix(".")
            ports = (int(match["port"]),) if match["port"] else _WEB_PORTS
            if 0 < ports[0] < 2**16:
                with suppress(ValueError):
                    return cls(name, ports, ip_address(name))
                if _NAME.fullmatch(name):
                    return cls(name, ports)
        raise ValueError(
            f'{entry!r} is not a host. Write "example.com", "*.example.com", "example.com:8443" '
            'or "10.0.0.5:443", with no scheme or path'
        )
