from hitl.embedded.servers import run_redis
from hitl.jobs import Kind, Lane
from hitl.runtime.broker import Broker
from hitl.store.transaction import JobMessage


def test_each_lanes_depth_is_that_of_the_list_it_is_rung_in():
    with run_redis() as server:
        broker = Broker(server.url)
        broker.publish(
            [JobMessage(1, Kind.TIMER), *(JobMessage(n, Kind.CARD, is_behind=True) for n in (2, 3))]
        )
        depths = {lane: depth for lane, depth in broker.depths().items() if depth}

    assert depths == {Lane(Kind.TIMER): 1, Lane(Kind.CARD, is_behind=True): 2}
