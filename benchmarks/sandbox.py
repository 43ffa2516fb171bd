"""What a sandbox adds to a program's own time. It fails if a target is missed."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from hitl import Sandbox
from hitl.sandbox import runtimes
from hitl.sandbox.cleanup import CleanupProcess, require_program, unprivileged_prefix
from hitl.sandbox.runner import config_of

PROGRAM = ["/usr/bin/python3", "-c", "print(6 * 7)"]
ROUNDS = 60
MOST_ADDED_MS = 25
MOST_TIMES_RUNSC = 1.3


def medians(*contenders: Callable[[], str]) -> list[float]:
    """In milliseconds. They take turns, so that the machine's drift falls on each alike."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for contender, taken in zip(contenders, times, strict=True):
            time.sleep(0.05)  # Runs do not come back to back, and the kernel is slower for it.
            began = time.perf_counter()
            assert contender() == "42\n"
            taken.append((time.perf_counter() - began) * 1000)
    return [statistics.median(each) for each in times]


def bare(command: list[str]) -> Callable[[], str]:
    return lambda: subprocess.run(command, capture_output=True, text=True, cwd="/").stdout


def boxed(box: Sandbox) -> Callable[[], str]:
    return lambda: box.run(PROGRAM, files={"input.txt": "A file to copy in."}).stdout


def main() -> bool:
    proxied = Sandbox(allow_hosts=["localhost"])
    alone, bubblewrap, with_proxy = medians(bare(PROGRAM), boxed(Sandbox()), boxed(proxied))
    print(f"The program alone: {alone:.1f} ms")
    print(f"bubblewrap adds {bubblewrap - alone:.1f} ms (target: {MOST_ADDED_MS})")
    print(f"A proxy adds another {with_proxy - bubblewrap:.0f} ms")
    box = Sandbox("runsc")
    with CleanupProcess() as cleanup:
        runtimes.write_bundle(cleanup.folder, config_of(box), PROGRAM, {})
        arguments = runtimes.runsc_arguments(cleanup.folder, config_of(box))
        command = [*unprivileged_prefix(), require_program("runsc", "runsc"), *arguments, "bare"]
        runsc, ours = medians(bare(command), boxed(box))
    print(f"Bare runsc: {runsc:.0f} ms. Ours: {ours:.0f} ms")
    print(f"That is {ours / runsc:.2f} times (target: {MOST_TIMES_RUNSC})")
    return bubblewrap - alone < MOST_ADDED_MS and ours / runsc < MOST_TIMES_RUNSC


if __name__ == "__main__":
    sys.exit(not main())
