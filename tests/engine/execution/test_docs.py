from tests.docs.conftest import run_example  # noqa: F401
from tests.docs.pages import blocks

PAGE = "docs/guides/unknown-outcomes.md"


def test_the_pages_examples_pass(run_example):  # noqa: F811
    agent, tests = blocks(PAGE, "python")
    assert run_example(agent, *blocks(PAGE, "toml"), tests) == 2
