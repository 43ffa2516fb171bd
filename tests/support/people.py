"""The people in every test.

Ana, Ben and Cat are in the group `support`, and Fay, Gus and Hal in `finance`. Mia is the manager,
Ola is the admin, and Eve and Zed are in no group. A policy may leave some of them out.
"""

from hitl.audit import Actor
from hitl.schemas.enums import Via

NAMES = ("ana", "ben", "cat", "eve", "fay", "gus", "hal", "mia", "ola", "zed")
ANA, BEN, CAT, EVE, FAY, GUS, HAL, MIA, OLA, ZED = (f"{name}@example.com" for name in NAMES)

OPERATOR = Actor("operator", Via.CLI)
"""Whoever runs commands like `hitl hold`."""
