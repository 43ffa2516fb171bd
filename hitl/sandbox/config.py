"""Validates the options of a `Sandbox`, and defines the paths and ids that every runtime uses."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from hitl import limits

WORK_DIR = PurePosixPath("/work")
EGRESS_DIR = PurePosixPath("/run/egress")
MB = 1024 * 1024
NOBODY = 65534
START_SECONDS = 15
"""The seconds allowed for a sandbox's set-up, and again for collecting outputs and cleanup."""

_RESERVED = (WORK_DIR, EGRESS_DIR, *map(PurePosixPath, ("/proc", "/sys", "/dev")))
_HOST_AND_PORT = re.compile(r"(?P<host>[^:\[\]]+|\[[0-9a-f:]+\])(:(?P<port>[0-9]{1,5}))?")
# A last label of digits would be read as an address by some resolvers.
_HOST_NAME = re.compile(r"(\*\.[a-z0-9_-]+\.)?([a-z0-9_-]+\.)*[a-z][a-z0-9-]*")
_WEB_PORTS = (80, 443)

Address = IPv4Address | IPv6Address
_ImageOrRuntime = Annotated[str, Field(pattern=r"^[A-Za-z0-9/][A-Za-z0-9_.:/@-]*$")]


@dataclass(frozen=True)
class AllowedHost:
    """One parsed entry of `allow_hosts`."""

    name: str
    ports: tuple[int, ...]
    address: Address | None = None

    @classmethod
    def parse(cls, entry: str) -> "AllowedHost":
        if match := _HOST_AND_PORT.fullmatch(entry.strip().lower()):
            name = match["host"].strip("[]").removesuffix(".")
            ports = (int(match["port"]),) if match["port"] else _WEB_PORTS
            if 0 < ports[0] < 2**16:
                with suppress(ValueError):
                    return cls(name, ports, ip_address(name))
                if _HOST_NAME.fullmatch(name):
                    return cls(name, ports)
        raise ValueError(
            f'{entry!r} is not a host. Write "example.com", "*.example.com", "example.com:8443" '
            'or "10.0.0.5:443", with no scheme or path'
        )


def _normalize_host(entry: str) -> str:
    AllowedHost.parse(entry)
    return entry.strip().lower()


def _check_read_only(given: Path) -> Path:
    path = given.expanduser().absolute()
    for candidate in {path, path.resolve()}:
        for reserved in _RESERVED:
            if candidate.is_relative_to(reserved) or reserved.is_relative_to(candidate):
                raise ValueError(f"{path} overlaps the sandbox's own {reserved}. Share another")
    return path


class SandboxConfig(BaseModel):
    """The validated options of a `Sandbox`, whose docstring describes each one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    runtime: Literal["bubblewrap", "runsc", "docker", "podman"]
    cpus: float = Field(ge=0.1, le=1024)
    memory_mb: int = Field(ge=32, le=MB)
    timeout: float = Field(gt=0, le=limits.TOOL_SECONDS - 2 * START_SECONDS)
    allow_hosts: tuple[Annotated[str, AfterValidator(_normalize_host)], ...]
    processes: int = Field(ge=8, le=100_000)
    disk_mb: int = Field(ge=1, le=MB)
    read_only: tuple[Annotated[Path, AfterValidator(_check_read_only)], ...]
    image: _ImageOrRuntime | None
    oci_runtime: _ImageOrRuntime | None

    @model_validator(mode="after")
    def _check_runtime_options(self) -> Self:
        if self.is_container:
            if not self.image:
                raise ValueError(f'{self.runtime} needs an `image`, like "python:3.13-slim"')
        elif self.image or self.oci_runtime:
            raise ValueError('`image` and `oci_runtime` need the runtime "docker" or "podman"')
        return self

    @property
    def is_container(self) -> bool:
        """Returns whether Docker or Podman enforces the limits, instead of the worker's cgroups."""
        return self.runtime in ("docker", "podman")

    @property
    def hosts(self) -> list[AllowedHost]:
        return [AllowedHost.parse(entry) for entry in self.allow_hosts]
