"""Each runtime turns a command into one that runs it within bounds."""

from hitl.sandbox.runtimes import bubblewrap, containers, gvisor
from hitl.sandbox.runtimes.launch import Runtime

RUNTIMES: dict[str, Runtime] = {
    "bubblewrap": bubblewrap.prepare,
    "runsc": gvisor.prepare,
    "docker": containers.prepare,
    "podman": containers.prepare,
}
