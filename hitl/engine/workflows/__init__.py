"""Starts, continues, cancels and forks workflows, and stores the model's turns."""
