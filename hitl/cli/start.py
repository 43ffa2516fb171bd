"""`hitl start`."""

import click

from hitl.cli import output
from hitl.cli.api import Server
from hitl.cli.display import see_through
from hitl.cli.options import Id, assignments, json_or_text, text_or_stdin, wait_option
from hitl.schemas.resources import Workflow


@click.command()
@click.argument("agent")
@click.argument("message", callback=text_or_stdin)
@click.option(
    "--id",
    "workflow_id",
    type=Id(),
    help="Your own id for the workflow. A repeat with the same id and message starts nothing new.",
)
@click.option(
    "--requested-by",
    metavar="ADDRESS",
    help="The person who asked for the work. That person cannot approve its calls.",
)
@click.option(
    "--metadata",
    metavar="NAME=VALUE",
    multiple=True,
    callback=assignments,
    help="A value that the policy and the tools can read. This option may be repeated.",
)
@wait_option(60)
@output.json_option
def start(
    agent: str,
    message: str,
    workflow_id: str | None,
    requested_by: str | None,
    metadata: dict[str, str],
    wait: int,
    as_json: bool,
) -> None:
    """Start a workflow by sending MESSAGE to AGENT.

    If MESSAGE is `-`, the command reads the message from standard input. It needs an agent token.
    """
    api = Server.find().agent()
    workflow = api.post(
        Workflow,
        "/workflows",
        agent=agent,
        input=message,
        workflow_id=workflow_id,
        requested_by=requested_by,
        metadata={name: json_or_text(text) for name, text in metadata.items()},
    )
    see_through(api, f"Started {workflow.workflow_id}.", workflow.workflow_id, wait, as_json)
