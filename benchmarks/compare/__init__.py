"""The same work on hitl, LangGraph, DBOS, Temporal and the bare limit, side by side.

`measuring` is the method. Each module in `contenders` sets one up, and its namesake in `apps` is
the code that its users would write. The apps run in other processes, most in another environment,
so they and what they import (`conversation`, `ledger`, `sender`, `remote`) know nothing of hitl.
"""
