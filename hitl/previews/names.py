import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_LONGEST = 100


def words_of(name: str) -> tuple[str, ...]:
    """The same for `old_text`, `oldText` and `old-text`."""
    return tuple(each.lower() for each in _WORD.findall(name[:_LONGEST]))
