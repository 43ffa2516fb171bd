"""Puts the parts together: which handler does which job, where tools run, and the sweep."""
