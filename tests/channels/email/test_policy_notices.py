from hitl.maintenance.heartbeats import Heartbeat
from tests.support.people import ANA, BEN, CAT


def test_former_members_are_mailed_even_if_the_change_turns_mail_off(system, smtp):
    process = Heartbeat(system.engine, "control")
    process.beat()
    changed = system.policy_path.read_text().replace("email = true", "").replace("ana@", "eve@")
    system.policy_path.write_text(changed)
    system.engine.policies.refresh()
    process.beat()
    system.advance("10s")
    assert system.smtp.recipients() == [ANA, BEN, CAT]
    assert "Adds eve@example.com to members" in smtp.to(ANA)[0].text
