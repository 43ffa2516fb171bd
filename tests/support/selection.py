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
        help="Leave out the slow tests. Of those that need a database, run each file's first.",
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
    picked, sampled_files = [], set()
    for item in items:
        if item.get_closest_marker("slow") and not item.get_closest_marker("quick"):
            continue
        if "_hitl_databases" in item.fixturenames:
            if item.path in sampled_files:
                continue
            sampled_files.add(item.path)
        picked.append(item)
    return picked
