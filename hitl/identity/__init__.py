"""Authenticates API callers and reviewers, and works out who is in each group today."""
