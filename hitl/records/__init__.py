"""Workflows and their history. Like its neighbours, it writes only its own tables.

JOINED: Tool calls, what they add to totals, and the holds that keep them from starting.

JOINED: Reviews: the approvals and resolutions that people are asked for, and their answers.
"""
