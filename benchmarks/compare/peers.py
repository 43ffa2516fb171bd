"""The peers' own environment, which also draws the chart. It is installed once, into the cache."""

import fcntl
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

from hitl.embedded.binaries import cache_dir
from tests.support.programs import require

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
VERSIONS = dict(line.split()[0].split("==") for line in _REQUIREMENTS.read_text().splitlines())


def python():
    home = cache_dir() / f"peers-{sha256(_REQUIREMENTS.read_bytes()).hexdigest()[:12]}"
    program, finished = home / "bin/python", home / "installed"
    home.parent.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and program.exists()):
            print(f"Installing the peers into {home} (once).", file=sys.stderr)
            for step in (
                ["venv", "--clear", "--python", sys.executable, home],
                ["pip", "sync", "--compile-bytecode", "--python", program, _REQUIREMENTS],
            ):
                if subprocess.run([require("uv"), "--quiet", *step]).returncode:
                    sys.exit("Could not install the peers. Let uv reach PyPI, and try again.")
            finished.touch()
    return program
