from hitl.maintenance.heartbeats import Heartbeat


def test_a_change_of_the_policy_is_an_event(system, receiver):
    process = Heartbeat(system.engine, "control")
    process.beat()
    system.edit_policy("mia@", "eve@")
    process.beat()
    system.advance("1s")
    (data,) = receiver.data("policy.changed")
    assert data["loosened"] == ["Adds eve@example.com to members in group `managers`."]
