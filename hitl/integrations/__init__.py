"""Adapters for agent frameworks. Each needs its pip extra, and talks to hitl over HTTP only."""
