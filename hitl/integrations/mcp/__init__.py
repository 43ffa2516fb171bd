"""The proxy behind `hitl mcp`. The command is its only public face."""

__all__: list[str] = []
