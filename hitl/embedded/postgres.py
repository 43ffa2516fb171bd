"""An embedded PostgreSQL."""

import fcntl
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hitl.embedded.ports import LOOPBACK
from hitl.embedded.programs import programs
from hitl.embedded.server import Server
from hitl.errors import ConfigError, Conflict

_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": "300",
    "timezone": "UTC",
}
_NOT_DURABLE = {"fsync": "off", "full_page_writes": "off"}


class Postgres(Server):
    """`url` signs in as a superuser; `bin` holds `pg_dump` and the other programs."""

    name = "PostgreSQL"
    _clean_stop = signal.SIGINT
    _immediate_stop = signal.SIGQUIT

    def __init__(self, folder: Path, *, durable: bool) -> None:
        self.bin = programs()
        super().__init__(folder / "log")
        self._data = folder / "data"
        self._durable = durable
        password = folder / "password"
        if not self._data.exists():
            password.touch(mode=0o600)
            password.write_text(secrets.token_hex(16))
            self._create_cluster(password.read_text())
        self.url = f"postgresql://postgres:{password.read_text()}@{LOOPBACK}:{self.port}/postgres"

    def _create_cluster(self, password: str) -> None:
        unfinished = self._data.with_suffix(".new")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(mode=0o700)
        if account := _stand_in():
            os.chown(unfinished, account.pw_uid, account.pw_gid)
        done = subprocess.run(
            [
                self.bin / "initdb",
                "--username=postgres",
                "--auth=scram-sha-256",
                "--pwprompt",
                "--encoding=UTF8",
                "--locale-provider=builtin",
                "--builtin-locale=C.UTF-8",
                *([] if self._durable else ["--no-sync"]),
            ],
            input=f"{password}\n{password}\n",
            capture_output=True,
            text=True,
            start_new_session=True,  # with no terminal, the prompt reads standard input
            **_process_options(unfinished),
        )
        if done.returncode:
            raise ConfigError(f"Could not create a database in {self._data}:\n{done.stderr}")
        unfinished.rename(self._data)

    def _launch(self) -> subprocess.Popen[bytes]:
        settings = _SETTINGS | {"port": str(self.port)} | ({} if self._durable else _NOT_DURABLE)
        flags = [f"--{name}={value}" for name, value in settings.items()]
        return self._spawn([self.bin / "postgres", *flags], **_process_options(self._data))

    def _answers(self) -> bool:
        import psycopg2

        try:
            psycopg2.connect(self.url, connect_timeout=2, sslmode="disable").close()
        except psycopg2.OperationalError:
            return False
        return True


@contextmanager
def postgres(folder: Path | None = None, *, durable: bool = True) -> Iterator[Postgres]:
    """Run PostgreSQL, keeping its data in `folder` or, with none, throwing it away.

    `durable=False` is quicker, but a power cut can then corrupt the data.
    """
    with ExitStack() as stack:
        if folder is None:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="hitl-postgres-")))
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = stack.enter_context((folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                f"Another process is using the database in {folder}. Stop that one first."
            ) from None
        except OSError as error:
            raise ConfigError(f"Cannot keep a database in {folder}: {error.strerror}.") from error
        server = Postgres(folder.absolute(), durable=durable)
        stack.callback(server.stop)
        server.start()
        yield server


def _stand_in() -> pwd.struct_passwd | None:
    """The account to use in place of root, as whom PostgreSQL refuses to run."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def _process_options(data: Path) -> dict[str, Any]:
    environment = {"LC_ALL": "C", "PGDATA": str(data)}
    options: dict[str, Any] = {"cwd": data, "env": environment}
    if account := _stand_in():
        options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        if sys.platform == "linux":
            # The child enters `data` while still root. This name for it passes through none of
            # the folders above, such as /root, which can therefore stay closed to `nobody`.
            environment["PGDATA"] = "/proc/self/cwd"
    return options
