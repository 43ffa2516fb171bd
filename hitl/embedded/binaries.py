"""Downloads PostgreSQL and Valkey from conda-forge, once for each user."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from hitl.errors import ConfigError

_SPECS = ("postgresql=17", "valkey-server")
_PREFIX_NAME = "postgresql-17-valkey"


def server_bin_dir() -> Path:
    """Returns the folder with `postgres` and `valkey-server`, and downloads them on first use."""
    return ensure_installed(cache_dir() / _PREFIX_NAME, *_SPECS)


def ensure_installed(prefix: Path, *specs: str) -> Path:
    """Installs the conda packages `specs` into `prefix` once, and returns its `bin` folder."""
    # Packages have their prefix written into them, so they cannot be installed elsewhere and
    # then moved. A marker tells a finished install from an interrupted one.
    finished = prefix / ".finished"
    try:
        if not finished.exists():
            if not prefix.parent.exists():
                prefix.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
                prefix.parent.chmod(0o755)  # `nobody` needs access, whatever the umask is.
            with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not finished.exists():
                    _download(prefix, specs, lock.fileno())
                    finished.touch()
    except OSError as error:
        raise ConfigError(
            f"Cannot install into {prefix}: {error.strerror}. Make that folder writable."
        ) from error
    return prefix / "bin"


def cache_dir() -> Path:
    """Returns the folder that holds this user's downloaded programs."""
    if os.geteuid() == 0:
        # `nobody` cannot enter root's home, and anyone could plant programs in /tmp.
        return Path("/var/cache/hitl")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "hitl"


def _download(prefix: Path, specs: tuple[str, ...], lock: int) -> None:
    packages = " and ".join(specs)
    print(f"Downloading {packages} from conda-forge into {prefix} (once).", file=sys.stderr)
    if prefix.exists():
        shutil.rmtree(prefix)
    # A subprocess keeps rattler's threads, event loop and umask out of this process.
    # The subprocess inherits the lock, so the lock is held as long as the prefix is written to.
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("download.py"), prefix, *specs],
        stdout=subprocess.PIPE,
        text=True,
        umask=0o022,
        pass_fds=[lock],
    )
    if done.returncode:
        raise ConfigError(
            f"Could not download {packages} from conda-forge. The first run needs the network: "
            "check the connection (HTTPS_PROXY and SSL_CERT_FILE are honoured) and try again. "
            f"The cause: {done.stdout.strip() or f'exit status {done.returncode}'}"
        )
