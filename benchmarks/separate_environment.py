"""Installs what a benchmark needs and hitl does not, once, into an environment in the cache."""

import fcntl
import subprocess
import sys
from hashlib import sha256

from hitl.embedded.binaries import cache_dir
from tests.support.programs import require


def python(name, requirements):
    """Returns the interpreter of an environment that has exactly these locked requirements."""
    home = cache_dir() / f"{name.lower()}-{sha256(requirements.read_bytes()).hexdigest()[:12]}"
    program, finished = home / "bin/python", home / "installed"
    home.parent.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and program.exists()):
            print(f"Installing {name} into {home} (once).", file=sys.stderr)
            for step in (
                ["venv", "--clear", "--python", sys.executable, home],
                ["pip", "sync", "--compile-bytecode", "--python", program, requirements],
            ):
                if subprocess.run([require("uv"), "--quiet", *step]).returncode:
                    sys.exit(f"Could not install {name}. Let uv reach PyPI, and try again.")
            finished.touch()
    return program
