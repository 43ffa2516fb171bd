from hitl.maintenance.heartbeats import Heartbeat
from tests.support.apps.mail_shop import ANA, BEN, CAT


def test_former_members_are_mailed_even_if_the_change_turns_mail_off(office, smtp):
    process = Heartbeat(office.engine, "control")
    process.beat()
    changed = office.policy_path.read_text().replace("email = true", "").replace("ana@", "eve@")
    office.policy_path.write_text(changed)
    office.engine.policies.refresh()
    process.beat()
    office.h.advance("10s")
    assert office.recipients() == [ANA, BEN, CAT]
    assert "Adds eve@example.com to members" in smtp.to(ANA)[0].text
