"""What cannot be confined is not run, and the error says what to do."""

import shutil

import pytest

from hitl import Sandbox, SandboxError
from hitl.errors import DefinitionError, InvalidInput, TooLarge
from hitl.sandbox import cgroups
from hitl.sandbox.config import AllowedHost
from tests.sandbox.support import confinement


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"runtime": "none"}, "'bubblewrap', 'runsc', 'docker' or 'podman'"),
        ({"memory_mb": 0}, "`memory_mb`"),
        ({"timeout": float("inf")}, "`timeout`"),
        ({"allow_hosts": "example.com"}, "`allow_hosts`"),
        ({"runtime": "docker"}, "needs an `image`"),
        ({"runtime": "docker", "image": "--privileged"}, "`image`"),
        ({"image": "python"}, 'need the runtime "docker" or "podman"'),
        ({"read_only": ["/"]}, "overlaps the sandbox's own"),
        ({"read_only": ["/usr/../proc/self"]}, "overlaps the sandbox's own /proc"),
        *(
            ({"allow_hosts": [host]}, "is not a host")
            for host in ["https://a.test", "a.test/b", "*", "*.test", "a.test:0", "2130706433", ""]
        ),
        ({"allow_hosts": ["a.test\nhttp_access allow all"]}, "is not a host"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(DefinitionError, match=r"^Sandbox: ") as refused:
        Sandbox(**options)
    assert words in str(refused.value)


def test_a_host_without_a_port_has_the_webs_two():
    assert AllowedHost.parse(" Shop.Test. ") == AllowedHost("shop.test", (80, 443))
    assert str(AllowedHost.parse("[::1]:81").address) == "::1"


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"command": "python3 job.py"}, InvalidInput, "a list of strings"),
        ({"command": []}, InvalidInput, "a list of strings"),
        ({"files": {"../up": ""}}, InvalidInput, "not a path inside /work"),
        ({"files": {"a": "", "a/b": ""}}, InvalidInput, "inside another file"),
        ({"files": {"a": 1}}, InvalidInput, "str or bytes"),
        ({"files": {"a": bytes(2**20 + 1)}}, TooLarge, "`disk_mb` is 1"),
        ({"files": dict.fromkeys(map(str, range(201)), "")}, TooLarge, "200 files"),
        ({"outputs": ["/etc/hostname"]}, InvalidInput, "not a path inside /work"),
        ({"outputs": "a.csv"}, InvalidInput, "a list of names"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, words):
    with pytest.raises(error, match=words):
        Sandbox(disk_mb=1).run(**{"command": ["true"]} | arguments)


@pytest.mark.parametrize(
    ("options", "program", "package"),
    [
        ({}, "bwrap", "bubblewrap"),
        ({"runtime": "runsc"}, "runsc", "runsc"),
        ({"runtime": "podman", "image": "python"}, "podman", "podman"),
        ({"allow_hosts": ["localhost"]}, "squid", "squid"),
    ],
)
def test_no_other_program_stands_in_for_a_missing_one(monkeypatch, options, program, package):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **_: which(name) if name != program else None)
    with pytest.raises(SandboxError, match=f"`apt-get install {package}`"):
        Sandbox(**options).run(["true"])


def test_nothing_runs_without_its_cgroup(monkeypatch, tmp_path):
    confinement()
    missing = dict.fromkeys(["memory", "pids", "cpu"], tmp_path / "missing")
    monkeypatch.setattr(cgroups, "_own_cgroups", lambda: missing)
    with pytest.raises(SandboxError, match=r"cannot limit memory.*Delegate=yes"):
        Sandbox().run(["true"])


def test_a_runtime_that_fails_is_quoted_and_not_taken_for_the_programs_failure(monkeypatch):
    confinement()
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: which("sleep" if name == "bwrap" else name))
    with pytest.raises(SandboxError, match=r"(?s)did not start: .*--unshare-all.*user namespaces"):
        Sandbox().run(["true"], files={"large": bytes(2**20)})


def test_the_workers_own_folder_is_never_shared(monkeypatch, tmp_path):
    confinement()
    with pytest.raises(SandboxError, match="does not exist"):
        Sandbox(read_only=[tmp_path / "missing"]).run(["true"])
    for folder, shared in ((tmp_path, [tmp_path.parent]), ("/usr/share", [])):
        monkeypatch.chdir(folder)
        with pytest.raises(SandboxError, match="the worker's own folder"):
            Sandbox(read_only=shared).run(["true"])


def test_a_failure_before_the_start_is_always_a_sandbox_error(monkeypatch, tmp_path):
    confinement()
    with pytest.raises(SandboxError, match="Raise `memory_mb`"):
        Sandbox(memory_mb=32).run(["true"], files={"large": bytes(40 * 2**20)})
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(SandboxError, match="could not be started"):
        Sandbox().run(["true"])
