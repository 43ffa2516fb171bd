"""Parses email addresses, and decides whether two addresses belong to the same person.

Variants such as `Ana+ops@x.com` count as one person only to stop a requester from approving, and to
count each voter once. Membership of a group needs the exact address that the policy lists.
"""

import re
import unicodedata
from collections.abc import Iterable

ADDRESS_PATTERN = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}")

# PostgreSQL reads these two patterns in the same way, so a query can apply the same rule.
PLUS_TAG_PATTERN = r"(?<=[^\s<+@])\+[^@\s]*(?=@)"
SEPARATOR_PATTERN = r'[\s<>,;:"()]+'


def parse_address(text: str) -> str | None:
    """Returns the address in `ana@x.com` or `Ana <ana@x.com>`, or None unless there is just one."""
    text = normalize_address(text)
    named = re.fullmatch(r"[^<>]*<([^<>]*)>", text)
    address = named[1].strip() if named else text
    if not unicodedata.is_normalized("NFKC", address):  # Full-width letters, for example.
        return None
    return address if set(ADDRESS_PATTERN.findall(text)) == {address} else None


def person_key(address: str) -> str:
    """Returns a value that is equal for all of one person's addresses, such as `Ana+ops@x.com`."""
    return re.sub(PLUS_TAG_PATTERN, "", normalize_address(address))


def person_keys(addresses: Iterable[str]) -> frozenset[str]:
    return frozenset(map(person_key, addresses))


def is_among(address: str, people: Iterable[str | None]) -> bool:
    """Returns whether the owner of the address is one of these people.

    Version 0.1 stored any text as a requester. Such text matches each address in it. Text with no
    address, such as `ana`, matches every address that has one of its words before the `@`.
    """
    key = person_key(address)
    return any(
        (key if "@" in text else key.partition("@")[0])
        in re.split(SEPARATOR_PATTERN, person_key(text))
        for text in people
        if text
    )


def normalize_address(address: str) -> str:
    """Returns the address trimmed and in lower case, which is how addresses are stored."""
    return address.strip().casefold()
