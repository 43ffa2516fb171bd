"""A claim is for one run, and the result of that run is not lost."""

import asyncio
import functools
import threading
import time

import pytest
import tenacity

from hitl import NotExecuted
from hitl.client import AlreadyRan, Client, _transport, errors, gated
from tests.client.support import HANG_UP, a_call, problem
from tests.client.test_gated import pending_of
from tests.support.waiting import wait_until

retry = tenacity.retry(stop=tenacity.stop_after_attempt(3), reraise=True)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("retry_is_outside", [False, True])
def test_a_retry_decorator_does_not_pay_twice(gate, is_async, retry_is_outside):
    paid = []

    def pay(cents: int):
        paid.append(cents)
        raise TimeoutError("The bank did not answer")

    async def pay_later(cents: int):
        pay(cents)

    function = pay_later if is_async else pay
    function = retry(gated(function)) if retry_is_outside else gated(retry(function))
    call = (lambda: asyncio.run(function(5))) if is_async else (lambda: function(5))
    gate.api_decide(pending_of(call).approval_id)

    with pytest.raises(AlreadyRan if retry_is_outside else TimeoutError):
        call()

    assert (paid, [each["status"] for each in gate.calls()]) == ([5], ["UNKNOWN"])


def test_a_try_that_certainly_did_nothing_may_be_repeated(gate):
    tries = []

    @gated
    @retry
    def lookup_order():
        tries.append(1)
        if len(tries) < 3:
            raise NotExecuted("The shop is shut")
        return "Found"

    assert lookup_order() == "Found"


def test_a_decorator_that_repeats_a_success_is_stopped(gate):
    ran = []

    def twice(function):
        return functools.wraps(function)(lambda *args: [function(*args), function(*args)])

    class Shop:
        @twice
        def lookup_order(self):
            ran.append(1)

    with pytest.raises(errors.ConfigError, match="above @gated"):
        gated(Shop().lookup_order)()
    assert ran == [1]


@pytest.mark.parametrize(
    "trouble",
    [HANG_UP, problem(503, "database_unavailable"), problem(500, "internal_error"), (404, {})],
)
def test_a_report_is_repeated_for_over_a_minute(style, server, pauses, trouble):
    server.answers = [trouble]

    with pytest.raises(errors.HitlError):
        style.client(server.url, "t", retries=0).report("call_1", 1, "SUCCEEDED")

    assert 60 < sum(pauses) <= 90 and max(pauses) <= 5


def test_a_refused_report_is_not_repeated(server, pauses):
    server.answers = [problem(409, "stale_attempt"), (200, a_call("SUCCEEDED"))]

    with Client(server.url, "t") as client, pytest.raises(errors.StaleAttempt):
        client.report("call_1", 1, "SUCCEEDED")


@pytest.fixture
def outage(monkeypatch):
    """While `outage["left"]` is above 0, nothing is sent. The client's pauses count it down."""
    state, send = {"left": 0}, _transport.ApiTransport._send

    async def unless_down(transport, request):
        if state["left"] > 0:
            raise errors.Unreachable("It is down.")
        return await send(transport, request)

    async def pause(transport, seconds):
        state.get("on_pause", lambda: None)()
        state["left"] -= seconds

    monkeypatch.setattr(_transport.ApiTransport, "_send", unless_down)
    monkeypatch.setattr(_transport.ApiTransport, "pause", pause)
    return state


def test_a_result_outlasts_a_minutes_outage(style, gate, outage):
    @style.gated()
    def lookup_order():
        outage["left"] = 65
        return "Found"

    assert lookup_order() == "Found"
    assert [(each["status"], each["result"]) for each in gate.calls()] == [("SUCCEEDED", "Found")]


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_a_caller_that_stops_waiting_for_the_report_keeps_the_result(gate, outage, how):
    got = []

    @gated
    async def lookup_order():
        outage["left"] = 65
        return "Found"

    async def caller():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        async with asyncio.timeout(None) as limit:
            stop = task.cancel if how == "cancel" else lambda: limit.reschedule(0)

            def stop_once_the_outage_has_lasted():
                if outage["left"] < 60:
                    del outage["on_pause"]
                    loop.call_soon_threadsafe(stop)
                    wait_until(lambda: got)

            outage["on_pause"] = stop_once_the_outage_has_lasted
            got.append(await lookup_order())
        await asyncio.sleep(0)
        got.append("went on")

    try:
        asyncio.run(caller())
    except asyncio.CancelledError:
        got.append("cancelled")

    assert got == ["Found", "cancelled" if how == "cancel" else "went on"]
    wait_until(lambda: gate.calls()[0]["status"] == "SUCCEEDED")


def without_wraps(function):
    def wrapper(*args, **kwargs):
        return retry(function)(*args, **kwargs)

    return wrapper


def under_the_same_name(function):
    def pay():
        return retry(function)()

    return pay


class Retry:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.uses = 0

    def __call__(self):
        self.uses += 1
        return retry(self.__wrapped__)()


@pytest.mark.parametrize("decorator", [without_wraps, under_the_same_name, Retry])
def test_other_kinds_of_retry_decorator_pay_once_too(gate, decorator):
    paid = []

    def pay():
        paid.append(5)
        raise TimeoutError

    decorated = decorator(pay)
    with pytest.raises(TimeoutError):
        gated(decorated, name="lookup_order")()

    assert (paid, getattr(decorated, "uses", 1)) == ([5], 1)


def test_a_function_may_call_its_own_helper_twice(gate):
    def find(order):
        return order

    assert gated(lambda order: find(order) + find(order), name="lookup_order")("A") == "AA"


def test_a_decorator_that_cannot_be_guarded_is_refused():
    def pay(): ...

    hidden = [pay]
    with pytest.raises(errors.ConfigError, match="above @gated"):
        gated(functools.wraps(pay)(lambda: hidden[0]()))


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, asyncio.CancelledError])
def test_an_interrupted_run_does_not_wait_for_a_silent_server(gate, monkeypatch, interruption):
    answers, send = threading.Event(), _transport.ApiTransport._send

    async def slowly(transport, request):
        if request.url.path.endswith("/result"):
            answers.wait(15)
        return await send(transport, request)

    def stop():
        raise interruption

    async def stop_later():
        stop()

    monkeypatch.setattr(_transport.ApiTransport, "_send", slowly)
    function = gated(stop if interruption is KeyboardInterrupt else stop_later, name="lookup_order")
    began = time.monotonic()
    with pytest.raises(interruption):
        asyncio.run(function())

    assert time.monotonic() - began < 10
    answers.set()
    wait_until(lambda: interruption.__name__ in str(gate.calls()[0]["reason"]))


def test_a_sensitive_result_is_masked_for_all_but_the_caller(gate):
    lookup = gated(lambda: {"pin": "hunter2"}, name="lookup_pin", sensitive_result=["pin"])

    assert lookup() == {"pin": "hunter2"}
    assert "hunter2" not in str(gate.calls())
    with pytest.raises(errors.ConfigError, match="list of keys"):
        lookup.using(sensitive_result="pin")
