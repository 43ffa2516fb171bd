from hitl.embedded.redis import redis
from hitl.jobs import Kind, Lane
from hitl.runtime.broker import Broker
from hitl.store.tx import Ring


def test_each_lanes_depth_is_that_of_the_list_it_is_rung_in():
    with redis() as server:
        broker = Broker(server.url)
        broker.ring([Ring(1, Kind.TIMER), *(Ring(n, Kind.CARD, is_behind=True) for n in (2, 3))])
        depths = {lane: depth for lane, depth in broker.depths().items() if depth}

    assert depths == {Lane(Kind.TIMER): 1, Lane(Kind.CARD, is_behind=True): 2}
