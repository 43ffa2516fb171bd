import pytest

from hitl.previews import diff_values, render_preview
from hitl.previews.fallback import PREVIEW_FAILED

PARAMS = {"sql": "DROP TABLE t", "to": "a@b.c", "subject": "Hi", "body": "", "old": 1, "new": 2}
HOOKS = {"summary": "Tidies up", "before": 1, "after": 2}
DROPS = "DROP removes table t with its data."


def fail(*_):
    raise RecursionError("private")


@pytest.mark.parametrize("preview", [None, HOOKS])
@pytest.mark.parametrize("part", ["find_statements", "find_mail", "diff_values"])
def test_a_part_that_fails_is_left_out_with_a_warning(part, preview, monkeypatch, caplog):
    monkeypatch.setattr(f"hitl.previews.render.{part}", fail)
    shown = render_preview(PARAMS, preview)
    assert shown.summary
    assert shown.warnings == (
        (PREVIEW_FAILED,) if part == "find_statements" else (DROPS, PREVIEW_FAILED)
    )
    (record,) = caplog.records
    assert record.error == "RecursionError" and "private" not in str(vars(record))


def test_values_that_cannot_be_compared_are_not_said_to_be_the_same(monkeypatch):
    monkeypatch.setattr("hitl.previews.diff._TextDiffer.diff_lines", lambda *_: 1 / 0)
    (change,) = diff_values("a\nb", "a\nc")
    assert not change.is_same
