"""Starts a call at most once, and records how the call ended."""
