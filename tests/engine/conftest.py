import pytest

from tests.support.apps.engine_shop import add_payments
from tests.support.system import Desk, policy


@pytest.fixture
def desk(database, tmp_path):
    """Opens the desk. It takes what `policy` does, or else a whole policy as `text`."""

    def open_desk(*rules, text=None, now=None, **parts):
        path = tmp_path / "policy.toml"
        path.write_text(text or policy(*rules, **parts))
        return Desk(database, path, now=now)

    return open_desk


@pytest.fixture
def payments(desk):
    """Like `desk`, with `transfer` among its tools and its rules. Gives the desk and the bank."""

    def open_desk(*rules, **parts):
        h = desk(text=policy(*rules, **parts).replace('"refund"', '"transfer"'))
        return h, add_payments(h)

    return open_desk
