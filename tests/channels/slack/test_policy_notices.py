from hitl.maintenance.heartbeats import Heartbeat
from tests.support.apps import slack_shop


def test_a_change_that_replaces_the_default_channel_is_posted_in_both(system):
    process = Heartbeat(system.engine, "control")
    process.beat()
    changed = slack_shop.POLICY.replace("C0SUPPORT", "C0FINANCE").replace("ana@", "eve@")
    (system.policy_path / "default.toml").write_text(changed)
    system.engine.policies.refresh()
    process.beat()
    system.advance("10s")
    for channel in ("C0SUPPORT", "C0FINANCE"):
        (notice,) = system.cards(channel)
        assert "Adds eve@example.com to members" in str(notice.blocks)
