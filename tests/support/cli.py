"""Runs the `hitl` command in the test's own process."""

import json
import os
from dataclasses import dataclass
from unittest.mock import patch

from click.testing import CliRunner

from hitl.cli import main
from hitl.settings import VARIABLES


@dataclass
class Cli:
    """Runs `hitl` in this process. `env` is its environment, and the folder is the test's own."""

    env: dict

    def run(self, *arguments, input=None, color=False, **env):
        inherited = {name: value for name, value in os.environ.items() if name not in VARIABLES}
        given = {name: value for name, value in (self.env | env).items() if value is not None}
        with patch.dict(os.environ, inherited | given, clear=True):
            words = [str(each) for each in arguments]
            return CliRunner().invoke(
                main, words, input, catch_exceptions=False, color=color, prog_name="hitl"
            )

    def __call__(self, *arguments, **options):
        """Runs a command that must succeed, and returns both streams as a terminal shows them."""
        result = self.run(*arguments, **options)
        assert result.exit_code == 0, result.output
        return result.output

    def json(self, *arguments, **options):
        result = self.run(*arguments, "--json", **options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def refusal(self, *arguments, **options):
        """Runs a command that must fail, and returns its message."""
        result = self.run(*arguments, **options)
        assert result.exit_code != 0, result.output
        assert "Traceback" not in result.stderr
        return result.stderr.partition("Error: ")[2].strip()
