"""An object in a process of its own, under any Python, called through its standard streams."""

import json
import os
import pkgutil
import subprocess
import sys
import traceback
from functools import partial


class Remote:
    """`target` is `module:callable`, which makes it. Arguments and results are JSON."""

    def __init__(self, python, target, arguments, log, **options):
        self._target = target
        with log.open("ab") as errors:
            self._process = subprocess.Popen(
                [python, "-m", __name__, target],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                **options,
            )
        self.pid = self._process.pid
        self._call("__init__", *arguments)

    def __getattr__(self, method):
        return partial(self._call, method)

    def close(self):
        with self._process:
            self._process.kill()

    def _call(self, method, *arguments):
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        raise RuntimeError(f"{self._target} failed in `{method}`.")


def _serve(target):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints is no answer.
    requests = map(json.loads, sys.stdin)
    _, arguments = next(requests)
    served = pkgutil.resolve_name(target)(*arguments)
    print("null", file=answers, flush=True)
    for method, arguments in requests:
        print(json.dumps(getattr(served, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    try:
        _serve(sys.argv[1])
    except BaseException:
        traceback.print_exc()
    os._exit(0)  # Whatever threads it has started.
