"""Reads the text and the examples of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

_FENCE_OR_HEADING = re.compile(r"^```.*?^```$|^(#+) ([^\n]*)", re.DOTALL | re.MULTILINE)


def read(page):
    """`page` is a path from the top of the repository. With `#anchor`, it is that section alone."""
    path, _, anchor = page.partition("#")
    text = (ROOT / path).read_text(encoding="utf-8")
    if not anchor:
        return text
    headings = _headings(text)
    matching = [each for each in headings if _anchor(each) == anchor]
    assert len(matching) == 1, f"{path} has {len(matching)} headings for #{anchor}"
    (first,) = matching
    ends = (h.start() for h in headings if h.start() > first.start() and len(h[1]) <= len(first[1]))
    return text[first.start() : next(ends, None)]


def blocks(page, language):
    """The fenced blocks in that language, of which there must be some."""
    found = re.findall(rf"^```{language}\n(.*?)^```$", read(page), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language} block"
    return found


def anchors(page):
    return {_anchor(heading) for heading in _headings(read(page))}


def _headings(text):
    return [each for each in _FENCE_OR_HEADING.finditer(text) if each[1]]


def _anchor(heading):
    return re.sub(r"[^\w -]", "", heading[2]).lower().replace(" ", "-")
