import os
import re
import shutil
import tempfile
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
import pytest

from hitl import Sandbox, SandboxError
from hitl.sandbox import cgroups
from hitl.sandbox.cleanup import is_cleanup_process
from hitl.sandbox.entrypoint import ENVIRONMENT
from tests.support.programs import from_apt, require
from tests.support.waiting import wait_until


@cache
def confinement(runtime="bubblewrap"):
    """Where the machine allows no sandbox the test is skipped, or in CI it fails."""
    require({"bubblewrap": "bwrap"}.get(runtime, runtime))
    if not shutil.which("python3", path=ENVIRONMENT["PATH"]):
        from_apt("python3")
    try:
        Sandbox(runtime).run(["true"])
    except SandboxError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


def python(box, code, **options):
    files = {"main.py": textwrap.dedent(code), **options.pop("files", {})}
    return box.run(["python3", "-S", "main.py"], files=files, **options)


@dataclass
class Run:
    """One that is under way, as seen from outside."""

    name: str
    processes: list

    @classmethod
    def made_by(cls, pid):
        def found():
            with suppress(OSError, psutil.Error):
                family = psutil.Process(pid).children(recursive=True)
                groups = "".join(Path(f"/proc/{each.pid}/cgroup").read_text() for each in family)
                if name := re.search(r"hitl[0-9a-f]{16}(?=-box)", groups):
                    return cls(name[0], _belonging(family, name[0]))

        return wait_until(found, 60)

    def alive(self):
        living = []
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living.append(process)
        return living

    def kill(self):
        for process in self.alive():
            with suppress(psutil.NoSuchProcess):
                if not is_cleanup_process(process):
                    process.kill()

    def files(self):
        """Its cgroups too, which cannot be removed while they have a process."""
        parents = set(cgroups._own_cgroups().values())
        places = {*parents, *(each.parent for each in parents), tempfile.gettempdir(), "/dev/shm"}
        return [path for place in places for path in Path(place).glob(f"{self.name}*")]


def _belonging(processes, name):
    """Those that belong to the run: its cleanup process, and whatever has its name."""
    return [
        each
        for each in processes
        if is_cleanup_process(each)
        or name in Path(f"/proc/{each.pid}/cgroup").read_text() + str(each.cmdline())
    ]
