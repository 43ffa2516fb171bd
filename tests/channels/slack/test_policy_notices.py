from hitl.maintenance.heartbeats import Heartbeat
from tests.support.apps import slack_shop


def test_a_change_that_replaces_the_default_channel_is_posted_in_both(office):
    process = Heartbeat(office.engine, "control")
    process.beat()
    changed = slack_shop.POLICY.replace("C0SUPPORT", "C0FINANCE").replace("ana@", "eve@")
    (office.policy_path / "default.toml").write_text(changed)
    office.engine.policies.refresh()
    process.beat()
    office.h.advance("10s")
    for channel in ("C0SUPPORT", "C0FINANCE"):
        (notice,) = office.cards(channel)
        assert "Adds eve@example.com to members" in str(notice.blocks)
