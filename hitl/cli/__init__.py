"""The `hitl` command. A command's module is imported only to run it, which keeps `--help` quick."""

from difflib import get_close_matches
from importlib import import_module
from traceback import extract_tb
from typing import Any

import click

from hitl.errors import HitlError
from hitl.text import escape_invisible

# By section: each command, its module, and its line in the help.
_SECTIONS = {
    "Getting started": [
        ("demo", "demo", "Watch an agent pause for approval, with nothing to set up."),
        ("init", "init", "Write a working agent, policy and test."),
        ("dev", "dev", "Run everything on this machine."),
    ],
    "Agents and approvals": [
        ("start", "workflows", "Start a workflow."),
        ("workflows", "workflows", "Read, continue, cancel, retry and fork workflows."),
        ("approvals", "approvals", "Read, approve, reject and edit calls that await approval."),
        ("calls", "calls", "Read and cancel tool calls, and resolve unknown outcomes."),
        ("policy", "policy", "Check, test and backtest a policy."),
        ("report", "report", "Summarise stopped calls and reviewers' decisions."),
        ("mcp", "mcp", "Apply the policy to an MCP server's tools."),
    ],
    "Running the service": [
        ("migrate", "migrate", "Create or update hitl's tables."),
        ("web", "serve", "Serve the API and the inbox, and receive Slack's clicks."),
        ("worker", "serve", "Call the model, run tools, and handle clicks and timers."),
        ("beat", "serve", "Find due timers and lost work, and seal the audit trail."),
        ("token", "token", "Create, list and revoke API tokens."),
        ("audit", "audit", "Verify and export the audit trail."),
        ("sign-in", "sign_in", "Print a link that signs someone in to the inbox."),
        ("webhook", "webhook", "Print the secret for a tenant's webhook receiver."),
        ("purge", "purge", "Erase the contents of finished workflows."),
    ],
    "When something is wrong": [
        ("doctor", "doctor", "Check the deployment, and say how to fix each problem."),
        ("hold", "hold", "Stop calls from starting."),
        ("release", "hold", "Lift a hold."),
        ("jobs", "jobs", "List and retry jobs that kept failing."),
        ("recover", "recover", "Lift the hold that a restore or a failover placed."),
    ],
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module, _ in section}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULES:
            command: click.Command = getattr(
                import_module(f"hitl.cli.{_MODULES[cmd_name]}"), cmd_name.replace("-", "_")
            )
            return command
        if not ctx.resilient_parsing and (close := get_close_matches(cmd_name, _MODULES, n=1)):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, _, line in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            raise click.ClickException(escape_invisible(explain(error))) from error


def explain(error: Exception) -> str:
    """One message. For an error that nobody foresaw, it says where to start looking."""
    if isinstance(error, HitlError):
        return str(error)
    place = extract_tb(error.__traceback__)[-1]
    cause = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {cause} (at {place.filename}:{place.lineno})"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hitl-engine")
def main() -> None:
    """An approval gate for Claude agents."""
