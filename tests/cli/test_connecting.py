"""Which server a command talks to, and as whom."""

from pathlib import Path

import pytest

from hitl.embedded.fake_anthropic import QuietHandler, serve


@pytest.fixture
def stranger():
    """A web server that is not hitl. It remembers the tokens that it is sent."""

    class Page(QuietHandler):
        def do_GET(self):
            tokens.append(self.headers["Authorization"])
            self.answer(200, b"<h1>\x1b[2JWelcome</h1>", "text/html")

    tokens = []
    with serve(Page) as url:
        yield url, tokens


def test_with_nothing_set_the_message_says_what_to_set(cli, dead):
    assert "HITL_URL is not set" in cli.refusal("approvals", "list")
    assert "--role agent" in cli.refusal("start", "support", "Hi", HITL_URL=f"http://{dead}")


def test_a_server_that_is_down_is_named_without_its_password(cli, dead):
    message = cli.refusal("calls", "list", HITL_URL=f"http://me:hunter2@{dead}", HITL_TOKEN="t")
    assert message.startswith(f"Cannot reach http://{dead}:")
    assert message.endswith("Is `hitl web` running there?")


def test_a_server_that_is_not_hitl_is_said_not_to_be(cli, stranger):
    message = cli.refusal("calls", "list", HITL_URL=stranger[0], HITL_TOKEN="t")
    assert message.endswith("Check HITL_URL.")


def test_a_token_that_cannot_go_in_a_header_is_refused_unquoted(cli, dead):
    message = cli.refusal("calls", "list", HITL_URL=f"http://{dead}", HITL_TOKEN="hunter2 é")
    assert message == "HITL_TOKEN is not a token. `hitl token create` prints one."


def test_the_tokens_of_hitl_dev_go_to_no_other_server(cli, dev, stranger):
    url, tokens = stranger
    assert "HITL_TOKEN is not set" in cli.refusal("calls", "list", HITL_URL=url)
    as_ana = ["approvals", "approve", "apr_1", "--as", "ana@example.com"]
    assert "only with `hitl dev`" in cli.refusal(*as_ana, HITL_URL=url, HITL_TOKEN="t")
    assert tokens == []


def test_database_commands_use_hitl_dev_unless_another_database_is_named(cli, dev, dead):
    assert len(cli.json("token", "list")) == 6
    Path(".env").write_text(f"DATABASE_URL=postgresql://{dead}/other")
    assert "did not answer" in cli.refusal("token", "list")


def test_a_token_in_the_environment_wins_over_those_of_hitl_dev(cli, system, dev):
    approval_id = system.ask()
    agent = system.token("agent")
    assert "role reviewer" in cli.refusal("approvals", "approve", approval_id, HITL_TOKEN=agent)
    assert system.ran == []


def test_a_damaged_dev_file_says_how_to_mend_it(cli):
    Path(".hitl").mkdir()
    Path(".hitl/dev.json").write_text('{"env": ')
    assert "Delete it" in cli.refusal("workflows", "list")


@pytest.mark.parametrize("word", ["", "..", "a/cancel", "a?status=x", "a\x1b[2J"])
def test_an_id_cannot_change_the_route(cli, word):
    assert "is not an id" in cli.refusal("workflows", "show", word)


def test_a_token_that_the_server_does_not_know_is_said_to_be_unknown(cli, system, dev):
    message = cli.refusal("approvals", "list", HITL_TOKEN="hitl_wrong")
    assert message.startswith("This token is not known here.")
