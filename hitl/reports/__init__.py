"""Figures about what the gate has done."""
