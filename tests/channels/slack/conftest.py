import pytest

from hitl.channels.slack import edit_dialog


@pytest.fixture(autouse=True)
def _no_wait_for_a_preview_hook(monkeypatch):
    """No worker runs during a request here, so the receiver's wait would be in vain."""
    monkeypatch.setattr(edit_dialog, "HOOK_WAIT_SECONDS", 0)


@pytest.fixture
def system(open_slack_system):
    return open_slack_system()
