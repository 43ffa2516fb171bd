"""The `hitl` command. Each command imports what it needs as it runs, to keep `--help` quick."""

from typing import Any

import click

from hitl.cli import migrate, serve, token
from hitl.errors import HitlError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HitlError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hitl-engine")
def main() -> None:
    """An approval gate for Claude agents."""


for command in (migrate.migrate, serve.web, serve.worker, serve.beat, token.token):
    main.add_command(command)
