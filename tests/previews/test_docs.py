from hitl.app import ToolPart
from hitl.previews import render_preview
from hitl.values import format_side
from tests.docs.pages import blocks

HOOKS = "docs/guides/previews.md#adding-a-preview"
MIGRATIONS = "docs/guides/previews.md#previewing-a-migration"


def test_the_hooks_example_passes(run_example):
    agent, tests = blocks(HOOKS, "python")
    assert run_example(agent, '[groups.billing]\nmembers = ["ana@example.com"]', tests) == 1


def test_the_migrations_example_shows_what_the_page_says(database_url, monkeypatch):
    monkeypatch.setenv("SHOP_DATABASE_URL", database_url)
    (example,) = blocks(MIGRATIONS, "python")
    exec(example, names := {})
    names["migrate"]("CREATE TABLE orders (id int, note text)")
    params = {"sql": "ALTER TABLE orders ADD paid bool NOT NULL DEFAULT false, DROP note"}

    shown = render_preview(params, names["migrate"].invoke(None, params, ToolPart.PREVIEW))

    changes = [
        f"{each.field}: {format_side(each.before)} → {format_side(each.after)}"
        for each in shown.changes
        if not each.is_same
    ]
    assert [*shown.warnings, shown.summary, *changes] == blocks(MIGRATIONS, "text")[0].splitlines()
