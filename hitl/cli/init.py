"""`hitl init`: copies the starter project into the working directory."""

import os
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from hitl.errors import ConfigError

_STARTER = Path(__file__).with_name("starter")


@dataclass(frozen=True)
class _StarterFile:
    name: str
    purpose: str
    if_kept: str = ""
    """Advice to print if the user already has a file of this name."""
    mode: int = 0o666

    def write(self) -> bool:
        """Writes the file and returns True, or returns False if the file already exists."""
        content = (_STARTER / f"{self.name.lstrip('.')}.txt").read_bytes()
        try:
            with open(self.name, "xb", opener=partial(os.open, mode=self.mode)) as file:
                file.write(content)
        except FileExistsError:
            return False
        except OSError as error:
            raise ConfigError(
                f"Cannot write {self.name} in {Path.cwd()}: {error.strerror}. "
                "Run `hitl init` in a folder of your own."
            ) from error
        return True


_FILES = (
    _StarterFile(
        "agent.py", "two tools, and an agent that uses them", "It needs `app = hitl.App()`."
    ),
    _StarterFile("policy.toml", "refunds over $50 wait for a person"),
    _StarterFile("test_agent.py", "tests of both, on the real engine"),
    _StarterFile(
        ".env", "settings and secrets", "It needs the line HITL_APP=agent:app", mode=0o600
    ),
    _StarterFile(".gitignore", "keeps secrets and local data out of git", "It should list .env"),
)


@click.command()
def init() -> None:
    """Write a working agent, policy, test and `.env` file into this folder.

    No existing file is overwritten.
    """
    for file in _FILES:
        if file.write():
            click.echo(f"{click.style('Wrote', fg='green')} {file.name:14} {file.purpose}")
        else:
            remark = f"Already here, and unchanged. {file.if_kept}".rstrip()
            click.echo(f"{click.style('Kept ', fg='yellow')} {file.name:14} {remark}")
    test = "run the tests" if find_spec("pytest") else "run the tests, after `pip install pytest`"
    click.echo(
        "\nNext:\n"
        "  hitl dev    run it all on this machine; it needs no API key, and says what to try\n"
        f"  pytest      {test}"
    )
