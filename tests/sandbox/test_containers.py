"""What the real Docker client asks of an engine, which here is a fake."""

import io
import json
import tarfile
from pathlib import Path

import pytest

from hitl import Sandbox, SandboxError
from tests.support.fakes.docker import FakeDocker
from tests.support.programs import require

MB = 1024 * 1024
IMAGE = "python:3.13-slim"


@pytest.fixture
def engine(monkeypatch):
    require("docker")
    with FakeDocker() as fake:
        monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake


def test_the_engine_is_asked_for_every_limit_and_then_to_remove_the_container(engine, tmp_path):
    proxies = {"proxies": {"default": {"httpsProxy": "http://planted@127.0.0.1:1"}}}
    Path(engine.env["DOCKER_CONFIG"], "config.json").write_text(json.dumps(proxies))
    engine.state["OOMKilled"] = True
    box = Sandbox("docker", image=IMAGE, oci_runtime="runsc", cpus=0.5, read_only=[tmp_path])

    done = box.run(["python3", "--version"], files={"job.py": "print(6 * 7)"})

    assert (done.exit_code, done.stdout, done.exceeded) == (3, "42\n", ("memory",))
    with tarfile.open(fileobj=io.BytesIO(engine.stdin)) as archive:
        assert archive.extractfile("job.py").read() == b"print(6 * 7)"
    asked = engine.created | engine.created["HostConfig"]
    assert asked["Cmd"][-2:] == ["python3", "--version"]
    assert "planted" not in str(asked)
    shared = str(tmp_path)
    expected = {
        "Image": IMAGE,
        "Entrypoint": ["/bin/sh"],
        "Runtime": "runsc",
        "User": "65534:65534",
        "Privileged": False,
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "NetworkMode": "none",
        "IpcMode": "none",
        "ReadonlyRootfs": True,
        "Tmpfs": {"/work": "rw,exec,size=64m,mode=1777"},
        "Binds": None,
        "Mounts": [{"Type": "bind", "Source": shared, "Target": shared, "ReadOnly": True}],
        "Memory": 512 * MB,
        "MemorySwap": 512 * MB,
        "NanoCpus": 500_000_000,
        "PidsLimit": 64,
        "LogConfig": {"Type": "none", "Config": {}},
    }
    assert {name: asked[name] for name in expected} == expected
    assert engine.removed == [engine.name]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda engine: engine.info.update(PidsLimit=False), "cannot limit pids here"),
        (lambda engine: engine.images.clear(), f"`docker pull {IMAGE}`"),
        (lambda engine: engine.images[IMAGE].update(Config={"Volumes": {"/d": {}}}), "VOLUME"),
        (lambda engine: engine.runtimes.remove("runsc"), "invalid runtime name: runsc"),
        (lambda engine: Path(engine.env["DOCKER_CONFIG"], "engine").unlink(), "Start the engine"),
    ],
)
def test_nothing_runs_on_an_engine_that_cannot_confine_it(engine, change, words):
    change(engine)
    with pytest.raises(SandboxError, match=words):
        Sandbox("docker", image=IMAGE, oci_runtime="runsc").run(["true"])
    assert engine.created is None
