"""Figures about what the gate has done: reports, summaries, the rate alarm and metrics."""
