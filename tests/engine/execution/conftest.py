from contextlib import closing

import pytest

from tests.support.stepped import Rig


@pytest.fixture
def rig(database_url, tmp_path):
    with closing(Rig(database_url, tmp_path)) as opened:
        yield opened


@pytest.fixture
def bank(rig):
    return rig.bank
