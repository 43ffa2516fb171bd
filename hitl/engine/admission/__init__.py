"""Decides whether a new call runs, needs approval or is refused."""
