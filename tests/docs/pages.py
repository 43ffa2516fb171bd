"""Reads the examples out of the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read(page):
    """`page` is a path from the top of the repository."""
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    """The fenced blocks in that language, of which there must be some."""
    found = re.findall(rf"^```{language}\n(.*?)^```$", read(page), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language} block"
    return found
