from pathlib import Path

import pytest

from tests.audit.trail import KEY, OTHER_KEY, OTHER_SECRET, SECRET, fault


def test_the_key_is_the_audit_key_or_else_derived_from_the_secret_key(cli):
    assert cli("audit", "key", HITL_SECRET_KEY=SECRET) == f"{KEY}\n"
    assert cli("audit", "key", HITL_SECRET_KEY=OTHER_SECRET, HITL_AUDIT_KEY=f" {SECRET} ") == (
        f"{KEY}\n"
    )
    assert "hitl audit key --new" in cli.refusal("audit", "key")
    assert "not a public key" in cli.refusal("audit", "key", HITL_AUDIT_KEY=KEY)


def test_a_new_secret_comes_with_its_public_key(cli):
    new = cli.run("audit", "key", "--new")
    assert len(new.stdout.strip()) == 64
    assert cli("audit", "key", HITL_AUDIT_KEY=new.stdout).strip() in new.stderr


def test_the_chain_goes_on_across_a_rotation(trail, cli):
    trail.fill().add(2)
    trail.seal(OTHER_SECRET)
    cli.env["HITL_AUDIT_KEY"] = OTHER_SECRET
    assert fault(trail.verify()) == ("untrusted", 1)
    assert "HITL_AUDIT_PUBLIC_KEYS" in cli.refusal("audit", "verify")

    cli.env["HITL_AUDIT_PUBLIC_KEYS"] = KEY
    assert trail.verify()["keys"] == [KEY, OTHER_KEY]
    Path("keys.txt").write_text(cli("audit", "key"))
    export = trail.export()

    cli.env.clear()
    assert trail.verify(export, "--key", "keys.txt")["sealed"] == 14
    assert "--key" in cli.refusal("audit", "verify", export)


def test_keys_that_are_given_are_the_only_ones_trusted(trail):
    assert fault(trail.fill().verify("--key", OTHER_KEY)) == ("untrusted", 1)


def test_a_file_of_keys_as_people_save_it(trail):
    text = f"\ufeff# Since March\r\n\r\n  {OTHER_KEY},\u00a0{KEY.upper()}  # retired"
    Path("keys.txt").write_bytes(text.encode())
    assert trail.fill().verify("--key", "keys.txt")["ok"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "has no key"),
        (f"{KEY}\n{SECRET}".encode(), "line 2"),
        (KEY[:-1].encode(), "64 hex digits"),
        (KEY.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_of_keys_is_refused_without_being_quoted(cli, content, said):
    Path("keys.txt").write_bytes(content)
    refusal = cli.refusal("audit", "verify", "--key", "keys.txt")
    assert said in refusal
    assert SECRET not in refusal + cli.refusal("audit", "verify", "--key", SECRET)
