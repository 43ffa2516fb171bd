"""What a program can touch, in each runtime."""

import json
import socket
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.support import python


@pytest.fixture
def public():
    """A folder that every user of this machine may read and write."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


def test_files_go_in_and_named_ones_come_out_and_the_next_run_starts_afresh(box):
    sandbox = box()
    odd = "out/it's $(a) *é\n.bin"
    code = f"""
        import os, sys
        os.mkdir("out")
        open({odd!r}, "wb").write(open("data/-in.bin", "rb").read()[::-1])
        open("empty", "w"), open("unasked", "w")
        print("out é", end=""); print("err", file=sys.stderr); sys.exit(3)
    """
    content = bytes(range(256)) * 2000
    done = python(sandbox, code, files={"data/-in.bin": content}, outputs=[odd, "empty", "absent"])
    assert (done.exit_code, done.stdout, done.stderr) == (3, "out é", "err\n")
    assert done.files == {odd: content[::-1], "empty": b""}
    assert (done.timed_out, done.truncated, done.exceeded, done.refused) == (False, False, (), ())

    again = sandbox.run(["sh", "-c", 'echo * "$1"; cat', "sh", "$HOME; `x`"])
    assert again.stdout == "* $HOME; `x`\n"


def test_a_program_that_is_not_there_is_a_result(box):
    done = box().run(["no-such-program"])
    assert done.exit_code == 127
    assert "no-such-program" in done.stderr


def test_only_the_work_folder_can_be_written_to(box, public):
    (public / "given").write_text("for reading")
    code = f"""
        import os
        print(open("{public}/given").read())
        folders = ["/work", "/tmp", "/var/tmp", "{public}", "/usr/bin", "/dev/shm", "/"]
        for folder in folders + ["/" + name for name in os.listdir("/") if name != "work"]:
            try:
                open(folder + "/hitl-planted", "w").write("x")
                print(folder)
            except OSError:
                pass
    """
    done = python(box(read_only=[public]), code)
    assert done.stdout == "for reading\n/work\n"
    assert [path.name for path in public.iterdir()] == ["given"]


def test_nothing_of_the_workers_is_within_reach(box, public, serve, monkeypatch):
    monkeypatch.setenv("PLANTED", "planted-in-the-environment")
    monkeypatch.setenv("https_proxy", "http://planted-in-a-proxy@127.0.0.1:1")
    (public / "secret").write_text("planted-in-a-file")
    server, abstract = serve(), f"\0{public}"
    code = f"""
        import glob, json, os, socket
        def attempt(action, *arguments):
            try:
                return repr(action(*arguments))
            except OSError:
                return "failed"
        read = lambda path: open(path, "rb").read()
        unix = lambda address: socket.socket(socket.AF_UNIX).connect(address)
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        print(json.dumps({{
            "environments": [attempt(read, path) for path in glob.glob("/proc/*/environ")],
            "processes": len(glob.glob("/proc/[0-9]*")),
            "descriptors": [fd for fd in range(3, 256) if attempt(os.fstat, fd) != "failed"],
            "user": [os.getuid(), os.getgid()],
            "capabilities": int(status["CapEff"], 16) | int(status["CapPrm"], 16),
            "attempts": [
                attempt(read, "{public}/secret"),
                attempt(read, "/proc/1/root{public}/secret"),
                attempt(read, "{__file__}"),
                attempt(socket.create_connection, ("127.0.0.1", {server.port}), 5),
                attempt(unix, "{public}/socket"),
                attempt(unix, {abstract!r}),
                attempt(os.setuid, 0),
            ],
        }}))
    """
    with socket.socket(socket.AF_UNIX) as named, socket.socket(socket.AF_UNIX) as nameless:
        for listener, address in ((named, str(public / "socket")), (nameless, abstract)):
            listener.bind(address)
            listener.listen()
            listener.set_inheritable(True)
        (public / "socket").chmod(0o777)
        done = python(box(), code)
    seen = json.loads(done.stdout)
    assert "HOME=/work" in str(seen.pop("environments"))
    assert "planted" not in done.stdout
    assert seen == {
        "processes": 2,
        "descriptors": [],
        "user": [65534, 65534],
        "capabilities": 0,
        "attempts": ["failed"] * 7,
    }
    assert server.visits == []


def test_only_regular_files_come_out_and_no_link_is_followed(box, public):
    (public / "secret").write_text("planted")
    code = f"""
        import os
        os.mkdir("real"); open("real/file", "w").write("x")
        os.symlink("{public}/secret", "outside"); os.symlink("real/file", "inside")
        os.symlink("real", "linked"); os.mkfifo("pipe")
    """
    names = ["outside", "inside", "linked/file", "pipe", "real", "real/file"]
    assert python(box(), code, outputs=names).files == {"real/file": b"x"}


def test_listing_the_processes_does_not_disturb_the_result(box):
    script = "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; set; echo end | tee out"
    done = box().run(["sh", "-c", script], outputs=["out"])
    assert (done.stdout.endswith("end\n"), done.files) == (True, {"out": b"end\n"})


def test_its_streams_can_be_opened_by_name(box):
    done = box().run(["sh", "-c", "echo out > /dev/stdout; echo err > /dev/stderr"])
    assert (done.exit_code, done.stdout, done.stderr) == (0, "out\n", "err\n")
