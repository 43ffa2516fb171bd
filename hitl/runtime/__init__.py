"""Puts the parts together: the registry of job kinds, the broker, the worker and the sweep."""
