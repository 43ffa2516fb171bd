"""The recipes in the docs, word for word, against real calls."""

from hitl.testing import call
from tests.docs.pages import blocks
from tests.support.system import ANA, FAY, GUS


def recipe(rule):
    recipes = blocks("docs/guides/policy.md#recipes", "toml")
    (text,) = [each for each in recipes if f'name = "{rule}"' in each]
    return text


def refund(cents):
    return call("refund", cents=cents)


def mail(count):
    return call("send_email", recipients=[f"{n}@example.com" for n in range(count)])


def test_spend_thresholds(desk):
    h = desk(text=recipe("refund-ceiling"))
    fates = [h.fates(h.turns(refund(cents)))[0] for cents in (5000, 5001, -1, 1_000_001)]
    assert fates == ["SUCCEEDED", "WAITING", "WAITING", "DENIED"]
    asked = h.asked(refund(100_001))
    statuses = [h.approve(asked, by).status for by in (ANA, FAY, GUS)]
    assert statuses == ["RECORDED", "RECORDED", "RESUMED"]
    assert h.ran == ["refund 5000", "refund 100001"]


def test_database_writes(desk):
    h = desk(text=recipe("database-write"))
    read = "SELECT id FROM orders WHERE note = 'delete me'"
    writes = [
        "delete from orders",
        "SELECT 1; DROP TABLE orders",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "SELECT setval('orders_id_seq', 1)",
        "SELECT FROM WHERE (",
        "",
    ]
    workflow = h.turns([call("run_sql", query=query) for query in (read, *writes)])
    assert h.fates(workflow) == ["READY"] + ["WAITING"] * len(writes)


def test_bulk_messages(desk):
    h = desk(text=recipe("bulk-send"))
    large = h.asked(mail(21))
    assert [rule.name for rule in h.approval(large).rules] == ["bulk-send"]
    h.reject(large, "meg@example.com")
    one_too_many = h.asked(*[mail(20)] * 5, mail(1))
    assert [rule.name for rule in h.approval(one_too_many).rules] == ["hourly-recipients"]
    assert h.ran == ["mail 20"] * 5
