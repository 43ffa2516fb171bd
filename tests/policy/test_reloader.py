import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hitl.errors import PolicyError
from hitl.policy import Policies, parse_policy, reloader
from tests.policy.support import text

OLD, NEW = text("quorum = 1"), text("quorum = 2")


def rule(name):
    return f'\n[[rules]]\nname = "{name}"\ntool = "refund"\n'


def is_from(policy, source):
    return policy.digest == parse_policy(source).digest


@pytest.fixture
def clock(monkeypatch):
    """Stands still until moved. By it, no file has an age."""
    clock = SimpleNamespace(now=0.0, time=lambda: 0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(reloader, "time", clock)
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


def settle(policies, clock):
    """Looks once a second, as a heartbeat does, until a change has stood still."""
    for _ in range(3):
        clock.now += 1
        policies.all()
    return policies.for_tenant("acme")


def test_a_change_is_taken_once_still_and_an_unchanged_file_is_not_parsed_again(file, clock):
    policies = Policies(file)
    first = policies.for_tenant("acme")
    clock.now += 1
    assert policies.for_tenant("acme") is first
    file.write_text(NEW + "\n")
    clock.now += 1
    assert policies.for_tenant("acme") is first
    assert is_from(settle(policies, clock), NEW)


@pytest.mark.parametrize("skew", [0, 3600, -3600])
def test_no_part_of_a_slow_write_is_ever_in_force(file, clock, skew):
    clock.time = lambda: time.time() + skew
    policies = Policies(file)
    for rules in range(1, 6):
        file.write_text(NEW + "".join(rule(f"more{n}") for n in range(rules)))
        clock.now += 1
        assert is_from(policies.for_tenant("acme"), OLD)
        assert policies.problems() == []
    assert is_from(settle(policies, clock), file.read_text())


def test_an_idle_process_takes_an_old_change_at_its_first_look(file, clock):
    policies = Policies(file)
    file.write_text(NEW)
    clock.now, clock.time = 60, lambda: time.time() + 50
    assert is_from(policies.for_tenant("acme"), NEW)


def test_no_beginning_of_the_version_in_force_is_taken(file, clock):
    whole = OLD + rule("last") + 'when = "params.cents > 5000"'
    file.write_text(whole)
    policies = Policies(file)
    for length in range(len(whole)):
        file.write_text(whole[:length])
        assert is_from(settle(policies, clock), whole)
        (problem,) = policies.problems()
        assert ("cut off" if whole[:length].strip() else "is empty") in problem
        assert policies.incomplete() == {None: problem}


def test_a_last_rule_that_was_really_deleted_is_taken_with_a_comment_or_a_restart(file, clock):
    file.write_text(OLD + rule("last"))
    policies = Policies(file)
    file.write_text(OLD + "\n\n\n")
    assert not is_from(settle(policies, clock), OLD)
    assert "`# end`" in policies.problems()[0]
    assert is_from(Policies(file).for_tenant("acme"), OLD)
    file.write_text(OLD + "\n# end\n")
    assert is_from(settle(policies, clock), OLD)
    file.write_text(OLD)
    settle(policies, clock)
    assert policies.problems() == []


def test_a_shorter_number_on_the_last_line_is_an_edit(file, clock):
    file.write_text(OLD + rule("last") + "[rules.total]\nof = '1'\nwithin = '1h'\nover = 500\n")
    policies = Policies(file)
    file.write_text(file.read_text().replace("500", "50"))
    assert is_from(settle(policies, clock), file.read_text())


def test_the_beginning_of_a_version_that_was_about_to_be_taken_is_refused_too(file, clock):
    policies = Policies(file)
    file.write_text(NEW + rule("last"))
    clock.now += 1
    policies.all()
    file.write_text(NEW)
    assert is_from(settle(policies, clock), OLD)
    assert "cut off" in policies.problems()[0]


def in_a_fork(action):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(action()))
    child.start()
    child.join()
    assert child.exitcode == 0
    return ours.recv()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("spoilt", [NEW, "", "mode = 1", None])
@pytest.mark.parametrize("tenant", ["acme", "added"])
def test_a_child_forked_later_keeps_the_version_that_its_sibling_took(file, clock, spoilt, tenant):
    policies, whole, path = Policies(file.parent), NEW + rule("last"), file.with_stem(tenant)
    policies.share_with_forks()

    def look():
        settle(policies, clock)
        return policies.for_tenant(tenant).digest, len(policies.problems())

    path.write_text(whole)
    assert in_a_fork(look) == (parse_policy(whole).digest, 0)
    path.unlink() if spoilt is None else path.write_text(spoilt)
    assert in_a_fork(look) == (parse_policy(whole).digest, 1)


def test_a_starting_process_can_wait_for_a_write_to_end(file, clock):
    def sleep(seconds):
        file.write_text(NEW + rule("last"))
        clock.time = lambda: time.time() + 10

    clock.time, clock.sleep = time.time, sleep
    policies = Policies(file)
    policies.wait_until_stable()
    assert is_from(policies.for_tenant("acme"), NEW + rule("last"))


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
    assert is_from(settle(policies, clock), NEW)


def test_threads_always_get_a_whole_policy_while_it_changes(file, monkeypatch):
    monkeypatch.setattr(reloader, "POLL_SECONDS", 0)
    monkeypatch.setattr(reloader, "DEBOUNCE_SECONDS", 0)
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
