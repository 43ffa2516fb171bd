"""What the database holds, by group of tables."""

from collections import Counter

_GROUPS = {
    "Conversations": ("messages", "checkpoints", "inputs", "pins"),
    "Workflows and calls": ("workflows", "calls"),
    "Approvals": ("approvals", "decisions", "resolutions", "clicks", "slack_posts", "placements"),
    "Audit trail": ("audit_events", "audit_values", "audit_seals"),
}
_GROUP_OF = {table: group for group, tables in _GROUPS.items() for table in tables}
_OTHERS = "Other tables"


def stored(deployment):
    """Bytes of rows, indexes and TOAST, once every event is sealed and dead rows are gone."""
    deployment.await_beat()
    sizes = Counter(dict.fromkeys([*_GROUPS, _OTHERS], 0))
    for table, size in deployment.stage.table_bytes().items():
        sizes[_GROUP_OF.get(table, _OTHERS)] += size
    return sizes


def kb_each(before, after, number):
    grown = {group: (after[group] - before[group]) / number / 1000 for group in after}
    return grown | {"All tables": sum(grown.values())}
