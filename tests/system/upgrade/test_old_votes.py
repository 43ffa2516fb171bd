"""Version 0.1.0 kept a vote's token only in the audit trail."""

from tests.system.upgrade.shop import ANA, FAY, GUS
from tests.system.upgrade.test_first_release import TOKENS, approve, read


def test_revoking_a_token_takes_back_the_votes_that_it_cast_before_the_upgrade(shop, cli):  # noqa: F811
    for owner in (ANA, FAY):
        cli("token", "revoke", TOKENS[owner])
    assert approve(shop, "quorum", GUS).json["status"] == "RECORDED"
    cli("release", "--tool", "ship")
    shop.work()
    assert shop.effects == []
    assert read(shop, "held")["status"] == "PAUSED_FOR_APPROVAL"
