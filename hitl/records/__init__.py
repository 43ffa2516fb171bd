"""Reads and writes rows, with a module for each kind. The engine decides what to write."""
