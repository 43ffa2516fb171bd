from hitl.maintenance.heartbeats import Heartbeat


def test_a_change_of_the_policy_is_an_event(sender, receiver):
    process = Heartbeat(sender.engine, "control")
    process.beat()
    sender.rewrite_policy("mia@", "eve@")
    process.beat()
    sender.h.advance("1s")
    (data,) = receiver.data("policy.changed")
    assert data["loosened"] == ["Adds eve@example.com to members in group `managers`."]
