"""What a sandbox allows."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from hitl import limits
from hitl.sandbox.hosts import Host

WORK = PurePosixPath("/work")
EGRESS = PurePosixPath("/run/egress")
MB = 1024 * 1024
NOBODY = 65534
START_SECONDS = 15
"""For everything to get ready. As long again is allowed for collecting and clearing up."""

_RESERVED = (WORK, EGRESS, PurePosixPath("/proc"), PurePosixPath("/sys"), PurePosixPath("/dev"))


def _host(entry: str) -> str:
    Host.parse(entry)
    return entry.strip().lower()


def _shareable(given: Path) -> Path:
    path = given.expanduser().absolute()
    for place in {path, path.resolve()}:
        for reserved in _RESERVED:
            if place.is_relative_to(reserved) or reserved.is_relative_to(place):
                raise ValueError(f"{path} overlaps the sandbox's own {reserved}. Share another")
    return path


_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9/][A-Za-z0-9_.:/@-]*$")]


class Bounds(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    runtime: Literal["bubblewrap", "runsc", "docker", "podman"]
    cpus: float = Field(ge=0.1, le=1024)
    memory_mb: int = Field(ge=32, le=MB)
    timeout: float = Field(gt=0, le=limits.TOOL_SECONDS - 2 * START_SECONDS)
    allow_hosts: tuple[Annotated[str, AfterValidator(_host)], ...]
    processes: int = Field(ge=8, le=100_000)
    disk_mb: int = Field(ge=1, le=MB)
    read_only: tuple[Annotated[Path, AfterValidator(_shareable)], ...]
    image: _Name | None
    oci_runtime: _Name | None

    @model_validator(mode="after")
    def _fits_the_runtime(self) -> Self:
        if self.has_engine:
            if not self.image:
                raise ValueError(f'{self.runtime} needs an `image`, like "python:3.13-slim"')
        elif self.image or self.oci_runtime:
            raise ValueError('`image` and `oci_runtime` need the runtime "docker" or "podman"')
        return self

    @property
    def has_engine(self) -> bool:
        """It then enforces the limits, and the worker needs no cgroup of its own."""
        return self.runtime in ("docker", "podman")

    @property
    def hosts(self) -> list[Host]:
        return [Host.parse(entry) for entry in self.allow_hosts]
