"""Waiting for something to become true, instead of sleeping and hoping."""

import time


def wait_until(condition, timeout=30, what=None):
    """Call `condition` until it returns something truthy, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or condition}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
    return value
