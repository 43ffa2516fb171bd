"""Tool calls, what they add to totals, and the holds that keep them from starting."""
