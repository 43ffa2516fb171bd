"""Where a policy sends its events."""

from collections.abc import Iterable

from hitl.policy.spec import PolicySpec

_TOP_LEVEL = "webhook"


class Webhooks:
    """An address may hold a password, so everything else knows it by its key in the policy."""

    def __init__(self, spec: PolicySpec) -> None:
        of_groups = {_key_of(name): group.webhook for name, group in spec.groups.items()}
        named = {_TOP_LEVEL: spec.webhook, **of_groups}
        self._addresses = {key: address for key, address in named.items() if address}
        self.keys = tuple(self._addresses)

    def audiences(self, groups: Iterable[str]) -> list[list[str]]:
        """For each address that hears of these groups' approvals, the keys that name it."""
        by_address: dict[str, list[str]] = {}
        for key in (_TOP_LEVEL, *map(_key_of, sorted(groups))):
            if address := self._addresses.get(key):
                by_address.setdefault(address, []).append(key)
        return list(by_address.values())

    def address(self, keys: Iterable[str]) -> str | None:
        """Of the first of them that is set."""
        return next(filter(None, map(self._addresses.get, keys)), None)


def _key_of(group: str) -> str:
    return f"groups.{group}.webhook"
