from tests.docs.pages import blocks

PAGE = "docs/guides/unknown-outcomes.md"


def test_the_pages_examples_pass(run_example):
    agent, tests = blocks(PAGE, "python")
    assert run_example(agent, *blocks(PAGE, "toml"), tests) == 2
