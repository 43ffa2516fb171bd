"""Applies what reviewers answer, and what happens when they do not."""
