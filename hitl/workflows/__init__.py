"""Workflows and their history. Like its neighbours, it writes only its own tables."""
