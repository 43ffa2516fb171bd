"""Version 0.1.0 kept a vote's token only in the audit trail."""

from tests.system.upgrade.shop import ANA, FAY, GUS
from tests.system.upgrade.support import TOKENS, approve, read


def test_revoking_a_token_takes_back_the_votes_that_it_cast_before_the_upgrade(system, cli):
    for owner in (ANA, FAY):
        cli("token", "revoke", TOKENS[owner])
    assert approve(system, "quorum", GUS).json["status"] == "RECORDED"
    cli("release", "--tool", "ship")
    system.work()
    assert system.ran == []
    assert read(system, "held")["status"] == "PAUSED_FOR_APPROVAL"
