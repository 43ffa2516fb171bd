"""The MCP proxy that `hitl mcp` runs. It has no public Python API."""

__all__: list[str] = []
