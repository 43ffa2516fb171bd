from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hitl.errors import PolicyError
from hitl.policy import Policies, parse_policy
from hitl.policy import policies as module
from tests.policy.support import text

OLD, NEW = text("quorum = 1"), text("quorum = 2")


def is_from(policy, source):
    return policy.digest == parse_policy(source).digest


@pytest.fixture
def clock(monkeypatch):
    """Stands still until moved. By it, every file was written long ago."""
    clock = SimpleNamespace(now=0.0, time=lambda: 0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "acme.toml"
    path.write_text(OLD)
    return path


def test_one_file_serves_every_tenant(file):
    policies = Policies(file)
    assert policies.all() == {None: policies.for_tenant("anyone")}
    assert policies.digest == parse_policy(OLD).digest


def test_a_change_is_noticed_after_a_second_and_an_unchanged_file_is_not_parsed_again(file, clock):
    policies = Policies(file)
    first = policies.for_tenant("acme")
    clock.now += 1
    assert policies.for_tenant("acme") is first
    file.write_text(NEW + "\n")
    assert policies.for_tenant("acme") is first
    clock.now += 1
    assert is_from(policies.for_tenant("acme"), NEW)


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("spoil", [lambda f: f.write_text("mode = 1"), lambda f: f.unlink()])
def test_the_last_good_policy_stays_until_the_file_is_mended(file, folder, spoil):
    policies = Policies(file.parent if folder else file)
    spoil(file)
    for _ in range(2):
        policies.refresh()
        assert is_from(policies.for_tenant("acme"), OLD)
        assert ["acme.toml" in problem for problem in policies.problems()] == [True]
    file.write_text(NEW)
    policies.refresh()
    assert is_from(policies.for_tenant("acme"), NEW)
    assert policies.problems() == []


def test_a_new_tenant_is_served_once_its_file_is_good(file):
    policies, added = Policies(file.parent), file.with_name("beta.toml")
    before = policies.digest
    added.write_text("oops")
    policies.refresh()
    with pytest.raises(PolicyError, match=r"beta\.toml: is not valid TOML"):
        policies.for_tenant("beta")
    added.unlink()
    policies.refresh()
    assert (policies.problems(), policies.digest) == ([], before)
    added.write_text(NEW)
    policies.refresh()
    assert is_from(policies.for_tenant("beta"), NEW)
    assert is_from(policies.for_tenant("acme"), OLD)
    assert policies.digest != before


@pytest.mark.parametrize("tenant", ["other", "../acme", "", "a\0", "ONE"])
def test_a_tenant_with_no_file_in_the_folder_has_no_policy(file, tenant):
    folder = file.with_name("policies")
    folder.mkdir()
    (folder / "one.toml").write_text(OLD)
    with pytest.raises(PolicyError, match="has no policy"):
        Policies(folder).for_tenant(tenant)


def test_start_up_fails_on_any_bad_file_and_on_an_empty_folder(tmp_path):
    with pytest.raises(PolicyError, match="has no policy"):
        Policies(tmp_path)
    for name, source in {"a": "oops", "b": OLD, "c": "oops"}.items():
        (tmp_path / f"{name}.toml").write_text(source)
    with pytest.raises(PolicyError, match=r"a\.toml.*\n.*c\.toml"):
        Policies(tmp_path)


@pytest.mark.parametrize("name", ["", "acme.toml"])
def test_a_kubernetes_link_swap_is_noticed(tmp_path, clock, name):
    for version, source in {"..1": OLD, "..2": NEW}.items():
        (tmp_path / version).mkdir()
        (tmp_path / version / "acme.toml").write_text(source)
    (tmp_path / "..data").symlink_to("..1")
    (tmp_path / "acme.toml").symlink_to("..data/acme.toml")
    (tmp_path / ".#acme.toml").symlink_to("an editor's lock")
    policies = Policies(tmp_path / name)
    (tmp_path / "..next").symlink_to("..2")
    (tmp_path / "..next").replace(tmp_path / "..data")
    clock.now += 1
    assert is_from(policies.for_tenant("acme"), NEW)


def test_threads_always_get_a_whole_policy_while_it_changes(file, monkeypatch):
    monkeypatch.setattr(module, "LOOK_EVERY_SECONDS", 0)
    policies = Policies(file)

    def change_and_read(n):
        draft = file.with_name(f"{n}.draft")
        draft.write_text((OLD, NEW)[n % 2])
        draft.replace(file)
        return policies.for_tenant("acme").digest

    with ThreadPoolExecutor(4) as pool:
        seen = set(pool.map(change_and_read, range(100)))
    assert seen <= {parse_policy(OLD).digest, parse_policy(NEW).digest}
    assert policies.problems() == []
