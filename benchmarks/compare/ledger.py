"""The risky tool, and the file in the working folder that says when it ran for whom."""

import time
from pathlib import Path

_PATH = Path("ledger")


def refund(workflow_id):
    began = time.time()
    with _PATH.open("a") as ledger:
        ledger.write(f"{workflow_id} {began}\n")
    return {"refunded": True}


class Reader:
    def __init__(self):
        _PATH.touch()
        self._file = _PATH.open()
        self._unfinished = ""
        self._began = {}

    def began(self):
        """When the tool began, by workflow."""
        *lines, self._unfinished = (self._unfinished + self._file.read()).split("\n")
        for workflow_id, at in map(str.split, lines):
            if workflow_id in self._began:
                raise RuntimeError(f"The tool ran twice for {workflow_id}.")
            self._began[workflow_id] = float(at)
        return self._began
