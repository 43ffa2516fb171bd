"""The list of approvals, whatever becomes of one's preview."""

from hitl.previews.fallback import PREVIEW_FAILED

MERGE = "MERGE INTO t USING s ON t.id = s.id WHEN NOT MATCHED THEN INSERT VALUES (s.id)"


def test_a_merge_is_listed_with_its_summary(gateway, outsider):
    outsider.suspended(params={"sql": MERGE})

    (approval,) = gateway.pending()
    assert "merges rows into t" in str(approval).lower()


def test_a_preview_that_raises_spoils_no_list(gateway, outsider, monkeypatch):
    monkeypatch.setattr("hitl.previews.render.find_statements", lambda *_: 1 / 0)
    outsider.suspended(params={"sql": MERGE})

    (approval,) = gateway.pending()
    assert approval["params"] == {"sql": MERGE} and PREVIEW_FAILED in str(approval)
