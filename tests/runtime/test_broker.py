import time
from collections import Counter

from redis import Redis

from hitl.embedded.servers import run_redis
from hitl.jobs import Kind, Lane
from hitl.runtime.broker import Broker
from hitl.runtime.registry import lanes, route_of
from hitl.store.transaction import JobMessage


def test_each_lanes_depth_is_that_of_the_list_it_is_published_to():
    with run_redis() as server:
        broker = Broker(server.url)
        broker.publish(
            [
                JobMessage(1, Kind.TIMER),
                *(JobMessage(n, Kind.CARD, low_priority=True) for n in (2, 3)),
            ]
        )
        depths = {lane: depth for lane, depth in broker.depths().items() if depth}

    lists = {route_of(Lane(Kind.TIMER)): 1, route_of(Lane(Kind.CARD, low_priority=True)): 2}
    assert depths == {lane: lists[route_of(lane)] for lane in lanes() if route_of(lane) in lists}


def test_every_priority_has_a_list_of_its_own_though_kombu_stops_at_nine():
    with run_redis() as server:
        broker = Broker(server.url)
        broker.publish([JobMessage(n, *lane) for n, lane in enumerate(lanes())])
        depths = broker.depths()

    sharing = Counter(map(route_of, lanes()))
    assert max(route.priority for route in sharing) == 11
    assert depths == {lane: sharing[route_of(lane)] for lane in lanes()}


def test_publishing_to_a_slow_redis_stops_early_and_does_not_raise(monkeypatch):
    def slow_lpush(*arguments):
        time.sleep(0.2)
        return lpush(*arguments)

    lpush = Redis.lpush
    monkeypatch.setattr("hitl.runtime.broker._PUBLISH_SECONDS", 0.1)
    with run_redis() as server:
        broker = Broker(server.url)
        monkeypatch.setattr(Redis, "lpush", slow_lpush)
        broker.publish([JobMessage(n, Kind.TIMER) for n in range(20)])

        assert 0 < broker.depths()[Lane(Kind.TIMER)] <= 2
