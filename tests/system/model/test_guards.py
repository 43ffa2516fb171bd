import pytest

from tests.system.model.guards import GUARDS
from tests.system.model.mutate import ROOT


@pytest.mark.parametrize("name", GUARDS)
def test_the_patch_that_removes_a_guard_still_applies(name):
    guard = GUARDS[name]
    for path, text in guard.removed_from(ROOT).items():
        compile(text, path, "exec")
    assert all((ROOT / path).is_file() for path in guard.tests)
