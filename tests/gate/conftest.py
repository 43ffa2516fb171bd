import pytest

from tests.gate.desk import Desk, policy


@pytest.fixture
def desk(database, tmp_path):
    """Opens the desk. It takes what `policy` does, or else a whole policy as `text`."""

    def open_desk(*rules, text=None, now=None, **parts):
        path = tmp_path / "policy.toml"
        path.write_text(text or policy(*rules, **parts))
        return Desk(database, path, now=now)

    return open_desk
