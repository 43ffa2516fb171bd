"""Runs model-written code with limits on its files, network, memory, CPU and time."""

from hitl.sandbox.result import SandboxResult
from hitl.sandbox.runner import Sandbox
from hitl.sandbox.tools import run_python, run_shell

__all__ = ["Sandbox", "SandboxResult", "run_python", "run_shell"]
