"""How hitl bears size, load and time, on real processes, Redis, and PostgreSQL with fsync on.

Each module in `parts` is one benchmark. Its `measure(size, show)` yields `Figure`s, and its
docstring is its method.
"""
