"""Which functions can be gated, and what they are given."""

import asyncio
import functools
import inspect
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, SecretStr

from hitl import NotExecuted, Preview
from hitl.client import Pending, errors, gated
from hitl.errors import DefinitionError
from tests.client.support import meanwhile


class Payee(BaseModel):
    name: str
    since: date


def pay(payee: "Payee", amount: Decimal, /, *tags: str, note: str = None, **extra: int):  # noqa: RUF013
    """Pay someone."""
    return payee, amount, tags, note, extra


async def pay_later(amount: int) -> int:
    """Pay someone later."""
    return amount


@pytest.mark.parametrize("function", [pay, pay_later])
def test_it_looks_like_the_function(function):
    wrapped = gated(function)

    for look in (
        inspect.signature,
        inspect.getdoc,
        inspect.iscoroutinefunction,
        inspect.isfunction,
    ):
        assert look(wrapped) == look(function)
    assert wrapped.__name__ == function.__name__


def test_edited_params_arrive_as_their_annotated_types(gate):
    payee = Payee(name="Acme", since=date(2020, 1, 2))

    with meanwhile(gate, "EDITED", params={"amount": "0.10"}):
        given = gated(pay, wait=30)(payee, Decimal("19.99"), "a", "b", days=3)

    assert given == (payee, Decimal("0.10"), ("a", "b"), None, {"days": 3})


def test_an_edit_must_fit_the_annotations(gate):
    def even(number):
        assert number % 2 == 0
        return number

    @gated(for_model=True)
    def split(ways: Annotated[int, AfterValidator(even)]):
        raise AssertionError("It must not run")

    split(4)
    approval_id = gate.pending()[0]["approval_id"]
    edit = {"decision": "EDITED", "params": {"ways": 2.5}}
    assert gate.ana.post(f"/approvals/{approval_id}/decision", edit).status_code == 422
    gate.api_decide(approval_id, "EDITED", params={"ways": 3})

    with pytest.raises(NotExecuted, match="do not fit") as raised:
        split.run(4)
    assert '{"ways":3}' in raised.value.__notes__[0]
    assert gate.calls()[0]["status"] == "FAILED"


def test_the_model_is_told_that_a_call_did_not_happen(style, gate):
    @style.gated(for_model=True)
    def lookup_order():
        raise NotExecuted("The shop is shut")

    assert lookup_order() == "This call did not happen. The shop is shut"


def test_a_methods_object_is_not_sent(gate):
    class Shop:
        @gated
        def refund(self, cents):
            return self, cents

    system = Shop()
    with pytest.raises(Pending) as pending:
        system.refund(5)
    assert gate.pending()[0]["params"] == {"cents": 5}
    gate.api_decide(pending.value.approval_id)

    with pytest.raises(TypeError, match="on="):
        system.refund.resume(pending.value.call_id)
    assert system.refund.resume(pending.value.call_id, on=system).value == (system, 5)


def test_an_async_function_works_in_one_loop_after_another_and_a_sync_one_inside_a_loop(gate):
    async def preview(amount):
        return Preview("Nothing much")

    later = gated(pay_later, name="lookup_later", preview=preview)

    async def blocking():
        return gated(lambda: 3, name="lookup_now")()

    assert [asyncio.run(each) for each in (later(1), later(2), blocking())] == [1, 2, 3]


def test_a_hidden_coroutine_is_not_reported_as_done(gate):
    inner = pay_later
    hidden = functools.wraps(inner)(lambda amount: inner(amount))

    with pytest.raises(TypeError, match="directly on the `async def`"):
        gated(hidden, name="lookup_later")(1)

    assert gate.calls()[0]["status"] != "SUCCEEDED"


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"cents": "many"}, "cents: Input should be a valid integer"),
        ({"loose": Decimal("1.5")}, "`loose` changes"),
        ({"loose": float("nan")}, "not valid"),
        ({"loose": object()}, "not valid"),
        ({"key": SecretStr("hunter2")}, "`key` changes"),
    ],
)
def test_arguments_that_would_not_survive_are_refused_before_anyone_is_asked(arguments, why):
    def charge(cents: int = 1, loose=None, key: SecretStr | None = None): ...

    with pytest.raises(errors.InvalidParams, match=why):
        gated(charge)(**arguments)
    assert why in gated(charge, for_model=True)(**arguments)


def rows():
    yield 1


def upload(file: asyncio.Queue): ...


@pytest.mark.parametrize(
    ("function", "options", "advice"),
    [
        (rows, {}, "generator"),
        (upload, {}, "cannot be sent as JSON"),
        (lambda: None, {}, "no name"),
        ("high", {}, "by name"),
        (pay, {"sensitve": ["note"]}, "no option `sensitve`"),
        (pay, {"sensitive": ["card"]}, "payee, amount"),
        (pay, {"sensitive": ["noet"]}, "did you mean 'note'"),
        (pay, {"sensitive": "note"}, "must list"),
        (pay, {"risk_tier": "severe"}, "critical"),
        (pay, {"timeout": 0}, "above 0"),
        (pay, {"wait": "5m"}, "seconds"),
        (pay, {"preview": pay_later}, "async"),
    ],
)
def test_a_wrong_definition_says_how_to_fix_it(function, options, advice):
    with pytest.raises(errors.ConfigError, match=advice):
        gated(function, **options)


def test_one_methods_approval_is_not_spent_by_another(gate):
    class Table:
        @gated(name="delete")
        def delete(self, row: int):
            return type(self).__name__

    class Orders(Table): ...

    class Users(Table): ...

    class Files:
        @staticmethod
        @gated(name="delete")
        def delete(row: int): ...

    with pytest.raises(Pending) as pending:
        Orders().delete(7)
    gate.api_decide(pending.value.approval_id)

    for other in (Users(), Files()):
        with pytest.raises(Pending):
            other.delete(7)
    assert Orders().delete(7) == "Orders"


def test_two_functions_cannot_take_one_name_and_one_may_be_defined_again():
    def define(module, file, source="def delete(row): ..."):
        names = {"__name__": module}
        exec(compile(source, file, "exec"), names)
        return names["delete"]

    gated(define("__main__", "orders.py")).using(wait=1)
    gated(define("__main__", "<cell 2>"))
    gated(define("orders", "orders.py"))

    method = "class Users:\n def delete(self, row): ...\ndelete = Users.delete"
    for other in (define("users", "users.py"), define("__main__", "orders.py", method)):
        with pytest.raises(DefinitionError, match=r"__main__\.delete and .*delete .* name="):
            gated(other)
        gated(other, name="delete_user")
