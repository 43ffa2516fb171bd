"""Marks the slow tests, and picks the tests that `scripts/test --quick` runs."""

from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]

SLOW_FOLDERS = [TESTS / "system", *(TESTS / "integrations").glob("[!_]*/")]
"""Their tests start processes or browsers, or import agent frameworks, which takes seconds."""
SOAK = TESTS / "system/chaos/test_chaos.py"
"""The short chaos run takes two minutes, so it runs only when its file is named."""
SLOW_FIXTURES = {"cluster", "module_cluster", "runtime"}
"""These start hitl's processes or a sandbox. Any other slow test needs `@pytest.mark.slow`."""


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="Leave out the slow tests. Of those that need a database, run each folder's first.",
    )


def pytest_ignore_collect(collection_path, config):
    is_left_out = config.option.quick and collection_path in SLOW_FOLDERS
    return is_left_out or collection_path == SOAK or None


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(config, items):
    for item in items:
        in_slow_folder = any(item.path.is_relative_to(folder) for folder in SLOW_FOLDERS)
        if in_slow_folder or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker("slow")
    if config.option.quick:
        quick = _pick_quick(items)
        config.hook.pytest_deselected(items=list(set(items) - set(quick)))
        items[:] = quick


def _pick_quick(items):
    """Keeps each test's first case, and of the database tests only each folder's first."""
    picked = {}
    for item in items:
        if item.get_closest_marker("quick") or not item.get_closest_marker("slow"):
            needs_database = "_hitl_databases" in item.fixturenames
            key = item.path.parent if needs_database else item.nodeid.partition("[")[0]
            picked.setdefault(key, item)
    return list(picked.values())
