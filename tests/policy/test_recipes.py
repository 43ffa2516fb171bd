"""The recipes in the docs, word for word, against real calls."""

from hitl.testing import call
from tests.docs.pages import blocks
from tests.support.people import ANA, FAY, GUS


def recipe(rule):
    recipes = blocks("docs/guides/policy.md#recipes", "toml")
    (text,) = [each for each in recipes if f'name = "{rule}"' in each]
    return text


def refund(cents):
    return call("refund", cents=cents)


def mail(count):
    return call("send_email", recipients=[f"{n}@example.com" for n in range(count)])


def test_spend_thresholds(system_with):
    h = system_with(text=recipe("refund-ceiling"))
    fates = [h.outcomes(h.run(refund(cents)))[0] for cents in (5000, 5001, -1, 1_000_001)]
    assert fates == ["SUCCEEDED", "WAITING", "WAITING", "DENIED"]
    asked = h.ask(refund(100_001))
    statuses = [h.approve(asked, by).status for by in (ANA, FAY, GUS)]
    assert statuses == ["RECORDED", "RECORDED", "RESUMED"]
    assert h.ran == ["refund 5000", "refund 100001"]


def test_database_writes(system_with):
    h = system_with(text=recipe("database-write"))
    read = "SELECT id FROM orders WHERE note = 'delete me'"
    writes = [
        "delete from orders",
        "SELECT 1; DROP TABLE orders",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "SELECT setval('orders_id_seq', 1)",
        "SELECT FROM WHERE (",
        "",
    ]
    workflow = h.run([call("run_sql", query=query) for query in (read, *writes)])
    assert h.outcomes(workflow) == ["READY"] + ["WAITING"] * len(writes)


def test_bulk_messages(system_with):
    h = system_with(text=recipe("bulk-send"))
    large = h.ask(mail(21))
    assert [rule.name for rule in h.approval(large).rules] == ["bulk-send"]
    h.reject(large, "meg@example.com")
    one_too_many = h.ask(*[mail(20)] * 5, mail(1))
    assert [rule.name for rule in h.approval(one_too_many).rules] == ["hourly-recipients"]
    assert h.ran == ["mail 20"] * 5


def test_prompt_injection(system_with):
    h = system_with(text=recipe("unknown-recipient"))
    sends = [call("send_email", recipients=[to]) for to in ("bob@example.com", "eve@evil.test")]
    workflow = h.run(*sends, input="Send the minutes to Bob@example.com.")
    assert h.outcomes(workflow) == ["SUCCEEDED", "WAITING"]
