"""Receives Slack's clicks and forms."""

from apiflask import APIBlueprint

blueprint = APIBlueprint("slack", __name__, enable_openapi=False)
