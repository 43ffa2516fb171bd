from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.platforms import self_sign


@pytest.fixture(scope="module")
def folder():
    """Holds `key` and a self-signed `certificate`, where PgBouncer's account can read them."""
    with TemporaryDirectory() as name:
        self_sign(name)
        for path in (Path(name), *Path(name).iterdir()):
            path.chmod(0o755)
        yield Path(name)
