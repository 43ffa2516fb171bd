"""Reads an email address, and decides whether two addresses belong to the same person.

The comparison only ever takes rights away: it bars a requester and counts a voter once.
Membership of a group still takes the exact address that the policy lists.
"""

import re
import unicodedata
from collections.abc import Iterable

ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}")

# PostgreSQL reads these two patterns in the same way, so a query can apply the same rule.
TAG = r"(?<=[^\s<+@])\+[^@\s]*(?=@)"
SEPARATORS = r'[\s<>,;:"()]+'


def parse_address(text: str) -> str | None:
    """Returns the address in `ana@x.com` or `Ana <ana@x.com>`, or None unless there is just one."""
    text = text.strip().casefold()
    named = re.fullmatch(r"[^<>]*<([^<>]*)>", text)
    address = named[1].strip() if named else text
    if not unicodedata.is_normalized("NFKC", address):  # Full-width letters, for example.
        return None
    return address if set(ADDRESS.findall(text)) == {address} else None


def person_key(address: str) -> str:
    """Returns a value that is equal for all of one person's addresses, such as `Ana+ops@x.com`."""
    return re.sub(TAG, "", address.strip().casefold())


def person_keys(addresses: Iterable[str]) -> frozenset[str]:
    return frozenset(map(person_key, addresses))


def is_among(address: str, people: Iterable[str | None]) -> bool:
    """Whether the owner of the address is one of these people.

    Version 0.1 stored any text as a requester. Such text stands for each address in it. If it has
    none, as in `ana`, it stands for everyone who has one of its words before their `@`.
    """
    key = person_key(address)
    return any(
        (key if "@" in each else key.partition("@")[0]) in re.split(SEPARATORS, person_key(each))
        for each in people
        if each
    )


def normalize_address(address: str) -> str:
    """One person is one address, however it was typed."""
    return address.strip().casefold()
