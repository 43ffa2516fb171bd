"""Runs the `hitl` command for `python -m hitl`."""

from hitl.cli import main

main(prog_name="hitl")
