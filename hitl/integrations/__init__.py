"""Adapters for agents that run elsewhere. Each needs its extra, and speaks only HTTP to hitl."""
