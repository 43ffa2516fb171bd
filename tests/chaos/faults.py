"""What goes wrong. Each fault is a generator, stepped until what it broke is mended."""

import os
import random
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil
from redis import Redis

from tests.chaos.world import LEASE, WORKERS
from tests.fakes.anthropic import Dropped, StreamError, reply
from tests.fakes.faults import HttpError


@dataclass
class Fault:
    name: str
    target: str
    life: str | None
    """Of the process that it struck."""
    began: float
    ended: float = float("inf")


def _pause(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield


def _revive(world, role):
    """As a supervisor does. A process refuses to start while the database is down."""
    process = world.start(role)
    while not process.serving():
        if process.status == "exited":
            process = world.start(role)
        yield


def kill(world, role, dice):
    """SIGKILL to its group, which a running tool is not in."""
    world.processes[role].kill()
    yield from _revive(world, role)


def kill_with_its_tools(world, role, dice):
    world.processes[role].teardown()
    yield from _revive(world, role)


def stop_in_order(world, role, dice):
    process = world.processes[role]
    process.kill("SIGTERM")
    while process.status == "running":
        yield
    yield from _revive(world, role)


def freeze_past_its_lease(world, role, dice):
    family = world.processes[role].family()
    _signal(family, signal.SIGSTOP)
    yield from _pause(LEASE * dice.uniform(1.2, 2.4))
    _signal(family, signal.SIGCONT)


def _signal(family, number):
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.send_signal(number)


def flush(world, _, dice):
    with Redis.from_url(world.cluster.redis.url) as redis:
        redis.flushall()
    yield


def freeze(world, _, dice):
    os.kill(world.cluster.redis.pid, signal.SIGSTOP)
    yield from _pause(dice.choice([1, 2, 6]))  # The last outlasts a worker's socket timeout.
    os.kill(world.cluster.redis.pid, signal.SIGCONT)


def restart(world, target, dice, immediate=False):
    server = world.postgres if target == "postgres" else world.cluster.redis
    server.stop(immediate)
    yield from _pause(dice.uniform(0, 1))
    server.start()


def crash(world, target, dice):
    yield from restart(world, target, dice, immediate=True)


def fail_requests(world, _, dice):
    errors = [HttpError(529), HttpError(429, 1), HttpError(500), StreamError(), Dropped()]
    world.model_error = dice.choice([*errors, Dropped(reply("On it."))])
    yield from _pause(dice.uniform(0.5, 1.5))
    world.model_error = None


def fail_calls(world, _, dice):
    for method in ("chat.postMessage", "chat.update"):
        world.slack.fail(method, dice.choice([429, 500, 503]))
        world.slack.drop_reply(method)
    yield


DECK = [
    *[(kill, "worker"), (kill_with_its_tools, "worker")] * 2,
    *[(stop_in_order, "worker"), (freeze_past_its_lease, "worker"), (kill, "web"), (kill, "beat")],
    *[(flush, "redis"), (freeze, "redis"), (restart, "redis")],
    *[(restart, "postgres"), (crash, "postgres"), (fail_requests, "model"), (fail_calls, "slack")],
]


class Faults:
    """Deals the deck again and again. Faults overlap, but not on one target."""

    def __init__(self, world, seed, every):
        self.history: list[Fault] = []
        self.active: dict[str, tuple[Fault, Iterator[None]]] = {}
        self._world, self._every = world, every
        self._dice = random.Random(seed)
        self._hand = []
        self._next_at = time.monotonic() + every

    @property
    def all_dealt(self):
        return len(self.history) >= len(DECK)

    def deal(self):
        if time.monotonic() < self._next_at:
            return
        self._hand = self._hand or self._dice.sample(DECK, len(DECK))
        for card in self._hand:
            action, kind = card
            targets = WORKERS if kind == "worker" else [kind]
            if free := [target for target in targets if target not in self.active]:
                self._hand.remove(card)
                self._strike(action, kind, self._dice.choice(free))
                return

    def mend(self):
        for target, (fault, steps) in list(self.active.items()):
            if next(steps, "over") == "over":
                fault.ended = time.time()
                del self.active[target]

    def revive(self, role):
        """For a process that no fault struck, and so excuses nothing."""
        self.active[role] = Fault("exit", role, None, time.time()), _revive(self._world, role)

    def _strike(self, action, kind, target):
        name = f"{kind}: {action.__name__.replace('_', ' ')}"
        fault = Fault(name, target, self._world.lives.get(target), time.time())
        self.history.append(fault)
        self.active[target] = fault, action(self._world, target, self._dice)
        self._next_at = time.monotonic() + self._every * self._dice.uniform(0.5, 1.5)
