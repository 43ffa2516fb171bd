import unicodedata

from hitl.app.edit_checks import NOT_WHOLE
from hitl.engine.reviews.edit import NO_CHANGE
from hitl.testing import call
from hitl.text import MASK
from tests.support.apps.inbox_shop import CARD, mail, refund
from tests.support.people import ANA


def test_an_edit_runs_with_the_changed_params_and_keeps_a_masked_one(system, ana):
    page = ana.open(system.ask(refund(card=CARD)))
    assert page.form["param.card"] == ""

    done = page.edit({"cents": "6000", "speed": "1"})

    assert done.path != page.path and "What the edit changed" in done
    assert system.work() == [{"order_id": "A-100", "cents": 6000, "speed": "instant", "card": CARD}]


def test_a_refused_edit_says_why_beside_its_field_and_keeps_what_was_typed(system, ana):
    page = ana.open(system.ask(refund(card=CARD)))
    assert NO_CHANGE in page.send("edit")
    assert "This is a mask" in page.send("edit", params={"card": MASK})
    assert "needs a written reason" in page.send("edit", params={"cents": "200000"})

    refused = page.send("edit", params={"cents": "sixty", "order_id": "B-7"}, reason="Typo")
    assert refused.status == 422 and f"cents {NOT_WHOLE}" in refused
    assert '<a href="#param-2">cents: ' in refused.alert
    assert 'id="param-2" name="param.cents"' in refused.html
    assert refused.html.count('aria-invalid="true"') == 1
    kept = [refused.form[name] for name in ("choice", "param.cents", "param.order_id", "reason")]
    assert kept == ["edit", "sixty", "B-7", "Typo"]

    refused.edit({"cents": "6000", "card": "5555-5555"})
    assert [(each["order_id"], each["card"]) for each in system.work()] == [("B-7", "5555-5555")]

    nested = ana.open(system.ask(call("annotate", count=1, data={})))
    assert "Write this as JSON" in nested.send("edit", params={"data": "{oops"})


def test_approve_does_not_silently_drop_an_edit(system, ana):
    page = ana.open(system.ask(refund(card=CARD)))

    for name, text in (("card", "5555-5555"), ("speed", "1"), ("cents", "6000")):
        refused = page.send("approve", params={name: text})
        assert "without your changes" in refused.alert and f"{name}: You changed" in refused.alert
        assert (refused.form["choice"], refused.form[f"param.{name}"]) == ("edit", text)
    assert system.work() == [] and "discard_edit" not in page.html

    assert 'name="discard_edit"' in refused.html
    refused.send("approve", discard_edit="on")
    assert [each["cents"] for each in system.work()] == [8000]


def test_a_field_that_nobody_touched_changes_nothing(system, ana):
    bodies = ["\n one \n\ntwo\n", "a\r\nb\rc", "nul\0 \u202e \U000e0041 \x85", "Cafe\u0301", ""]
    data = {"big": 10**30, "small": 1e-7, "whole": 2.0, "text": "\u200b\n\U000e0041é", "none": None}

    for body in bodies:
        page = ana.open(system.ask(mail(body=body)))
        composed = unicodedata.normalize("NFC", page.form["param.body"])
        page.edit({"subject": "New", "body": composed})
    ana.open(system.ask(call("annotate", count=1, data=data))).edit({"count": "2"})

    *mails, annotated = system.work()
    assert [(each["subject"], each["body"]) for each in mails] == [("New", each) for each in bodies]
    assert repr(annotated) == repr({"count": 2, "data": data})


def test_a_changed_text_gains_no_carriage_returns(system, ana):
    ana.open(system.ask(mail(body="one\ntwo"))).edit({"body": "one\n2"})

    assert system.work()[0]["body"] == "one\n2"


def test_an_optional_param_that_was_left_out_can_be_added(system, ana):
    types = {"cents": "integer", "note": ["string", "null"], "rush": "boolean", "tags": "array"}
    schema = {"properties": {name: {"type": each} for name, each in types.items()}}
    asked = system.ask_from_outside(
        tool="pay", risk_tier="high", params={"cents": 5}, schema=schema
    )
    page = ana.open(asked)
    assert [page.form[f"param.{name}"] for name in types] == ["5", "", "", ""]
    assert NO_CHANGE in page.send("edit")

    done = page.edit({"tags": '["gift"]'})

    assert "What the edit changed" in done
    assert system.approval(done.path.rpartition("/")[2]).params == {"cents": 5, "tags": ["gift"]}


def test_an_edit_counts_only_once_its_preview_is_confirmed(mailing):
    approval_id = mailing.ask(refund(9000))
    page = mailing.stranger().get(mailing.link(ANA))

    slip = page.preview_edit({"cents": "60"}, reason="Half")
    assert "Refund $0.60" in slip and "Before your edit: Refund $90.00" in slip
    assert (mailing.approval(approval_id).status, mailing.work()) == ("PENDING", [])
    again = slip.send(change="")
    assert [again.form[key] for key in ("choice", "param.cents", "reason")] == [
        "edit",
        "60",
        "Half",
    ]

    right = again.preview_edit({"cents": "6000"})
    assert "a newer one has replaced it" in slip.send("edit").alert
    assert "You edited and approved this" in right.send("edit", params={"cents": "9999"})
    assert [each["cents"] for each in mailing.work()] == [6000]
