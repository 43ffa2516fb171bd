"""A question on the terminal that gives way if it is answered somewhere else."""

import os
import select
import sys
import termios
from collections.abc import Callable

import click

_LOOK_EVERY_SECONDS = 0.25


class Overtaken(Exception):
    """It was answered somewhere else first."""


def ask(question: str, overtaken: Callable[[], bool]) -> str:
    click.echo(f"{click.style('  ?', fg='yellow')} {question}: ", nl=False)
    while not select.select([sys.stdin], [], [], _LOOK_EVERY_SECONDS)[0]:
        if overtaken():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Half an answer is none to the next.
            click.echo()
            raise Overtaken
    # A terminal gives one line at a time, and what Python buffered `select` would not see.
    if not (line := os.read(sys.stdin.fileno(), 65536)):
        raise KeyboardInterrupt
    return line.decode(errors="replace").strip()


def confirm(question: str, overtaken: Callable[[], bool]) -> bool:
    while (answer := ask(f"{question} [Y/n]", overtaken).lower()) not in ("", "y", "yes"):
        if answer in ("n", "no"):
            return False
    return True
