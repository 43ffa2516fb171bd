import csv
import io
import json
import re
import shlex
import tracemalloc
from pathlib import Path

import pytest
from cryptography.exceptions import InvalidSignature

from hitl.audit.export import ExportFilters, csv_lines, json_lines
from hitl.audit.keys import Signer
from hitl.audit.trail import _PAGE
from hitl.audit.verify import Verifier, verify_database, verify_export
from hitl.testing import say
from hitl.text import MASK
from tests.audit import auditor
from tests.audit.trail import KEY, SECRET, fault
from tests.docs.pages import blocks
from tests.support.apps.engine_shop import ENGINE_SHOP, PIN, add_payments, pay, transfer
from tests.support.policies import policy
from tests.support.system import System

AWKWARD = {
    "text": 'é\u2028😀\x00\x1b\x7f"\\/\n\ud800',
    "numbers": [1e22, 1e-7, -0.0, 1.0, 2**70, True, None],
    "z": {"\uffff": 1, "😀": 2, "10": [], "9": {}},
}


@pytest.fixture
def payments(database, tmp_path):
    (tmp_path / "payments.toml").write_text(policy())
    h = System(database, tmp_path / "payments.toml", ENGINE_SHOP)
    return h, add_payments(h)


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode(), newline="")))


def test_an_export_has_the_events_as_the_api_shows_them(trail, system):
    system.decide(system.ask(), "APPROVED", approver="ana@example.com", reason="Fine")
    trail.seal()
    events = [each.model_dump(mode="json", exclude={"at", "erased"}) for each in system.audit()]

    lines, rows = trail.exported(), rows_of(trail.export("--format", "CSV"))

    assert [{name: line[name] for name in events[0]} for line in lines] == events
    assert [json.loads(row["data"]) for row in rows] == [each["data"] for each in events]
    assert [row["at"] for row in rows] == [line["at"] for line in lines]


def test_a_checker_that_knows_only_the_documented_format_agrees(trail, payments, cli):
    h, bank = payments
    bank.effect = lambda card: {10: "keys that JSON", 9: "sorts another way"}
    h.approve(first := h.ask(transfer()))
    trail.add(reason=AWKWARD, params=AWKWARD)
    trail.seal()
    assert auditor.check(trail.export().read_text(), [KEY]) == len(h.audit())
    cli("purge", "--yes", h.workflow_of(first).workflow_id)
    sealed = len(h.audit())
    trail.seal()
    trail.add()
    text = trail.export().read_text()

    report = trail.verify_file("trail.jsonl")
    assert auditor.check(text, [KEY]) == report["sealed"] == sealed
    assert report["erased"] == trail.verify()["erased"] > 0
    rows = rows_of(trail.export("--format", "csv"))
    assert sum(row["erased"] == "true" for row in rows) == report["erased"]
    with pytest.raises(AssertionError):
        auditor.check(text.replace("ana@", "ben@", 1), [KEY])
    with pytest.raises(InvalidSignature):
        auditor.check(text.replace('"Fine"', '"Fines"'), [KEY])


def test_masked_values_do_not_leave_and_neither_does_a_way_to_guess_them(trail, payments):
    h, _ = payments
    account = "12 3456 789"  # No card number, which would be masked from the start.
    # It is in the first events before any call shows it to be sensitive.
    early = h.start(
        "clerk", f"Pay from {account}", replies=[pay(1), transfer(card=account), say("Done")]
    )
    for _ in range(2):
        (approval_id,) = h.workflow(early.workflow_id).pending_approvals
        h.approve(approval_id, reason=f"{account} is ours")
    trail.seal()
    in_the_clear = trail.sql(
        f"SELECT encode(salt, 'hex') FROM hitl.audit_values WHERE content::text LIKE '%{account}%' "
        "UNION SELECT encode(uuid_send(salt), 'hex') FROM hitl.audit_events "
        f"WHERE data::text LIKE '%{account}%'"
    )
    assert len(in_the_clear) >= 2
    (copy := Path("copy")).mkdir()
    trail.copy_to(copy)

    texts = [trail.export("--format", form).read_text() for form in ("csv", "jsonl")]

    assert MASK in texts[0]
    for text in *texts, next(copy.glob("*/*")).read_text():
        for hidden in account, f'"{PIN}"', *(salt for (salt,) in in_the_clear):
            assert hidden not in text
    report = trail.verify_file("trail.jsonl")
    assert (report["ok"], report["masked"]) == (True, len(in_the_clear))
    assert auditor.check(texts[1], [KEY]) == report["sealed"]
    Path("trail.jsonl").write_text(texts[1].replace("Pay from", "Pay to", 1))
    assert fault(trail.verify_file("trail.jsonl")) == ("signature", None)


def test_filters_choose_events_and_each_such_export_verifies(trail, system, cli):
    first = system.approval(system.ask())
    trail.seal()
    trail.add(tenant="acme", actor="ben@example.com")
    trail.seal()
    system.advance("2m")
    second = system.approval(system.ask())
    trail.seal()
    everything = trail.exported()
    later = next(each["at"] for each in everything if each["workflow_id"] == second.workflow_id)
    two = "call.requested", "approval.requested"
    filters = {
        ("--tenant", "acme"): lambda e: e["tenant"] == "acme",
        ("--actor", "BEN@example.com"): lambda e: e["actor"] == "ben@example.com",
        ("--workflow", second.workflow_id): lambda e: e["workflow_id"] == second.workflow_id,
        ("--call", first.call_id): lambda e: e["call_id"] == first.call_id,
        ("--approval", first.approval_id): lambda e: e["approval_id"] == first.approval_id,
        ("--event", two[0], "--event", two[1]): lambda e: e["event"] in two,
        ("--since", later): lambda e: e["at"] >= later,
        ("--since", "7d", "--until", later): lambda e: e["at"] < later,
    }

    for options, matches in filters.items():
        wanted = [each["seq"] for each in everything if matches(each)]
        assert [each["seq"] for each in trail.exported(*options)] == wanted
        assert 0 < trail.verify_file("trail.jsonl")["sealed"] == len(wanted) < len(everything)

    assert "cannot show that no event was removed" in cli("audit", "verify", "trail.jsonl")
    trail.sql("UPDATE hitl.audit_events SET model = 'x' WHERE tenant = 'acme'")
    (line,) = trail.exported("--tenant", "acme")
    assert fault(trail.verify_file("trail.jsonl")) == ("altered", line["seq"])
    assert cli("audit", "export", "--tenant", "nobody") == "No event matches.\n"
    assert "2026-03-31" in cli.refusal("audit", "export", "--since", "yesterday")
    assert "before" in cli.refusal("audit", "export", "--since", "1d", "--until", "2d")


@pytest.mark.parametrize("options", [(), ("--tenant", "default")])
def test_a_change_to_the_file_is_named(trail, options):
    trail.fill().add(2)
    path = trail.export(*options)
    lines = path.read_text().splitlines(keepends=True)

    def replacing(index, old, new):
        assert old in lines[index]
        return [*lines[:index], lines[index].replace(old, new), *lines[index + 1 :]]

    for changed, expected in [
        (replacing(5, "ana@", "ben@"), ("altered", 6)),
        (replacing(5, '"cents":500', '"cents":5'), ("altered", 6)),
        (replacing(5, '"proof"', '"spoof"'), ("altered", 6)),
        (replacing(5, '"next":8', '"next":Infinity'), ("altered", 6)),
        ([*lines[:5], *lines[6:]], ("removed", 6)),
        ([*lines[:5], lines[6], lines[5], *lines[7:]], ("removed", 6)),
        ([*lines[:6], lines[5].replace('"seq":6', '"seq":7'), *lines[6:]], ("inserted", 7)),
        ([*lines, lines[-1]], ("inserted", 15)),
        (lines[:8], ("removed", 10)),
        (lines[1:], ("removed", None)),
        (replacing(12, "ana@", "ben@"), ("signature", None)),  # It has no seal yet.
        (
            replacing(0, '"filters":{', '"filters":{"x":1' + "," * bool(options)),
            ("signature", None),
        ),
    ]:
        path.write_text("".join(changed))
        assert fault(trail.verify_file(path)) == expected


def test_an_export_may_be_saved_as_windows_does_or_piped(trail):
    text = trail.fill().export().read_text()
    Path("saved.jsonl").write_bytes(("\ufeff" + text.replace("\n", " \r\n\r\n")).encode())

    assert trail.verify_file("saved.jsonl")["sealed"] == 12
    assert trail.verify("-", input=text)["sealed"] == 12


def test_what_is_no_export_is_refused(trail, cli):
    whole = trail.fill().export().read_text()
    as_csv = trail.export("--format", "csv").read_bytes()
    for content in b"", as_csv, whole.encode("utf-16"), b"[" * 100_000, b"{}":
        Path("file").write_bytes(content)
        assert "JSON Lines that `hitl audit export` wrote" in cli.refusal("audit", "verify", "file")


def test_an_export_made_without_the_key_says_that_it_will_not_verify(trail, cli):
    assert "will not verify" in trail.fill().cli("audit", "export", HITL_AUDIT_KEY=None)
    assert fault(trail.verify_file(trail.export(HITL_AUDIT_KEY=None))) == ("signature", None)


def test_formulas_stay_text_in_a_spreadsheet(trail):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", "a;=1", '"=1']
    for formula in formulas:
        trail.add(actor=formula, reason=f"{formula};{formula}\n{formula}")

    rows = rows_of(trail.export("--format", "csv"))

    assert rows[0]["actor"] == "'=1+1"
    for formula, row in zip(formulas, rows, strict=True):
        assert json.loads(row["data"]) == {"reason": f"{formula};{formula}\n{formula}"}
        for cell in re.split("[;\t\r\n]", "\t".join(row.values())):
            assert not cell.lstrip(' "').startswith(tuple("=+-@\uff1d"))


def test_memory_does_not_grow_with_the_trail(trail, database, monkeypatch):
    monkeypatch.setattr("hitl.audit.trail._PAGE", _PAGE.fetch(10, with_ties=True))
    signer, size = Signer(SECRET), 20_000
    for _ in range(10):
        trail.add(20, params={"text": "x" * size})
        trail.seal()
    works = [
        lambda: sum(1 for _ in csv_lines(database, ExportFilters())) - 1,
        lambda: verify_database(database, Verifier([KEY])).sealed,
        lambda: (
            verify_export(json_lines(database, ExportFilters(), signer), Verifier([KEY])).sealed
        ),
    ]

    for work in works:
        tracemalloc.start()
        try:
            assert work() == 200
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak < 200 * size / 2


def test_the_commands_in_the_docs_run(trail, cli):
    trail.fill()
    ran = []
    (verify,) = blocks("docs/guides/audit.md#verify-the-trail", "sh")
    (export,) = blocks("docs/guides/audit.md#export-events", "sh")
    for line in (verify + export).splitlines():
        command, _, file = line.partition("#")[0].partition(" > ")
        result = cli.run(*shlex.split(command)[1:])
        assert result.exit_code == 0, result.output
        if file:
            Path(file.strip()).write_bytes(result.stdout_bytes)
        ran.append(result.stdout)
    assert sum("12 events intact" in each for each in ran) == 2
