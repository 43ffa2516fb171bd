"""Runs local servers for the demo, `hitl dev` and tests. They are not meant for production."""
