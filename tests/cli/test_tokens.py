import pytest

from hitl.testing import call


def test_a_new_token_is_all_that_is_printed_and_works_until_revoked(cli, system, web):
    result = cli.run("token", "create", "--role", "Reviewer", "--email", " Ana@Example.com")
    (secret,) = result.output.split()
    cli.env |= {"HITL_URL": web, "HITL_TOKEN": secret}
    assert cli.json("workflows", "list") == []

    (listed,) = cli.json("token", "list")
    assert (listed["role"], listed["email"]) == ("REVIEWER", "ana@example.com")
    assert secret not in cli("token", "list") + str(listed)
    assert "digest" not in listed

    assert "reviewer token of ana@example.com" in cli("token", "revoke", listed["token_id"])
    assert "was revoked" in cli.refusal("workflows", "list")
    assert "revoked" in cli("token", "list")
    assert [(event.event, event.via) for event in system.audit()] == [
        ("token.created", "CLI"),
        ("token.revoked", "CLI"),
    ]


def test_an_agent_tokens_name_and_limits_are_listed_and_audited(cli, system):
    limits = "--agents", "support", "--tools", "refund, lookup_*", "--tools", "wire"
    cli("token", "create", "--role", "agent", "--name", "billing", *limits)
    cli("token", "create", "--role", "agent")

    named, unnamed = sorted(cli.json("token", "list"), key=lambda each: each["caller"])

    expected = {"caller": "billing", "agents": ["support"], "tools": ["refund", "lookup_*", "wire"]}
    assert expected.items() <= named.items()
    assert expected.items() <= system.audit()[0].data.items()
    assert unnamed["caller"] == unnamed["token_id"]
    for text in ("billing", "--agents support --tools refund,lookup_*,wire"):
        assert text in cli("token", "list")


def test_a_leaked_token_can_be_revoked_by_its_secret_once(cli, system):
    secret = cli("token", "create", "--role", "agent")
    cli("token", "revoke", secret)
    assert "already revoked" in cli.refusal("token", "revoke", secret)


def test_a_token_expires_and_sees_only_its_tenant(cli, system, web):
    system.ask()
    secret = cli("token", "create", "--role", "admin", "--tenant", "acme", "--expires", "3h")
    cli.env |= {"HITL_URL": web, "HITL_TOKEN": secret}
    assert cli.json("workflows", "list") == []
    assert "expires in 3h" in cli("token", "list")
    system.advance("181m")
    assert "has expired" in cli.refusal("workflows", "list")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--role", "reviewer"], "Add --email"),
        (["--role", "reviewer", "--email", "ana"], "not an email address"),
        (["--role", "agent", "--expires", "90"], "Write it like"),
        (["--role", "agent", "--expires", "0d"], "more than 0s"),
        (["--role", "agent", "--expires", "999999999d"], "at most a century"),
        (["--role", "agent", "--tenant", "a b"], "cannot name a tenant"),
        (["--role", "agent", "--tools", ""], "not a tool's name"),
    ],
)
def test_a_token_that_makes_no_sense_is_not_made(cli, system, options, cause):
    assert cause in cli.refusal("token", "create", *options)
    assert cli.json("token", "list") == []


def test_revoking_lists_the_unstarted_calls_that_have_the_tokens_vote(cli, system, web):
    secret = cli("token", "create", "--role", "reviewer", "--email", "fay@example.com").strip()
    voted, finished, otherwise = (system.ask(call("wire", cents=cents)) for cents in (1, 2, 3))
    for approval_id in (voted, finished):
        cli(
            "approvals", "approve", approval_id, "--reason", "Fine", HITL_URL=web, HITL_TOKEN=secret
        )
    system.decide(finished, "APPROVED", approver="gus@example.com", reason="Fine")
    system.decide(otherwise, "APPROVED", approver="fay@example.com", reason="Fine")

    shown = cli("token", "revoke", secret)

    listed = [system.approval(each).workflow_id in shown for each in (voted, finished, otherwise)]
    assert listed == [True, False, False]
    assert (system.approval(voted).decisions, "no longer count" in shown) == ([], True)
