"""`hitl web`, `hitl worker` and `hitl beat`: the three kinds of process."""

import sys
from importlib import import_module
from typing import Any

import click

_QUEUES = ("control", "tools", "model")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
def web(host: str) -> None:
    """Serve the API and receive Slack's clicks, on PORT."""
    _serve("hitl_webhooks.serve", host)


def _queue_names(ctx: click.Context, option: click.Parameter, text: str) -> list[str]:
    choice = click.Choice(_QUEUES, case_sensitive=False)
    return [choice.convert(name.strip(), option, ctx) for name in text.split(",")]


@click.command()
@click.option(
    "--queues",
    default=",".join(_QUEUES),
    show_default=True,
    callback=_queue_names,
    help="The queues to serve, with commas between.",
)
@click.option("--concurrency", type=click.IntRange(1, 1000), help="Slots for each queue.")
def worker(queues: list[str], concurrency: int | None) -> None:
    """Call the model, run tools, and handle clicks and timers."""
    from hitl.jobs import Queue

    _serve("hitl_workers.serve", [Queue(name) for name in queues], concurrency)


@click.command()
def beat() -> None:
    """Sweep for due timers and lost work."""
    _serve("hitl_workers.beat")


def _serve(module: str, *arguments: Any) -> None:
    """By name, because those packages sit above this one."""
    from hitl.cli.environment import load_settings
    from hitl.telemetry import configure_logging

    settings = load_settings()
    configure_logging()
    sys.exit(import_module(module).serve(settings, *arguments))
