"""Sends mail: one message to one person, each by a job of its own."""
