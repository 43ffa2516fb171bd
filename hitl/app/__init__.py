"""What a developer defines: tools and agents."""

from hitl.app.agent import Agent
from hitl.app.app import App
from hitl.app.context import ToolContext
from hitl.app.loading import load_app
from hitl.app.preview import Preview
from hitl.app.tool import AnyTool, Part

__all__ = ["Agent", "AnyTool", "App", "Part", "Preview", "ToolContext", "load_app"]
