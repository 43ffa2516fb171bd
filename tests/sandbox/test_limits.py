"""Each limit holds in each runtime, and reaching it is a result."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hitl import Sandbox
from tests.sandbox.conftest import ENGINES
from tests.sandbox.support import Run, python
from tests.support.waiting import wait_until

MB = 1024 * 1024


def test_memory_is_limited_for_all_processes_together(box):
    code = """
        import os, time
        for child in range(3):
            if not os.fork():
                hoard = b"x" * 80 * 2**20
                time.sleep(60)
        os.wait()
    """
    done = python(box(memory_mb=200), code)
    assert "memory" in done.exceeded
    assert not done.timed_out


@pytest.mark.parametrize("most", [12, 64])
def test_processes_are_limited(box, most):
    code = """
        import os, time
        for made in range(200):
            try:
                if not os.fork():
                    time.sleep(60); os._exit(0)
            except OSError:
                break
        print(made)
    """
    done = python(box(processes=most), code)
    assert (done.stdout, done.exceeded) == (f"{most - 2}\n", ("processes",))


def test_the_disk_is_limited(box):
    code = """
        import os
        file = os.open("big", os.O_WRONLY | os.O_CREAT)
        try:
            for block in range(5000):
                os.write(file, b"x" * 4096)
        except OSError as error:
            print(error.strerror, os.fstat(file).st_size)
    """
    done = python(box(disk_mb=2), code)
    words, size = done.stdout.rsplit(maxsplit=1)
    assert (words, done.exceeded) == ("No space left on device", ("disk",))
    assert 1.9 * MB < int(size) <= 2 * MB


def test_processor_time_is_limited(runtime):
    if runtime in ENGINES:
        pytest.skip("An engine's cgroups are its own, perhaps on another machine.")
    with ThreadPoolExecutor() as pool:
        pool.submit(Sandbox(runtime, cpus=0.2).run, ["sh", "-c", "while :; do :; done"])
        run = Run.made_by(os.getpid())
        (stat,) = [each / "cpu.stat" for each in run.files() if (each / "cpu.stat").exists()]
        wait_until(lambda: re.search(r"nr_throttled [1-9]", stat.read_text()))
        (quota,) = filter(Path.exists, map(stat.with_name, ["cpu.max", "cpu.cfs_quota_us"]))
        microseconds_of_each_tenth = quota.read_text().split()[0]
        run.kill()
    assert microseconds_of_each_tenth == "20000"


def test_time_is_limited_and_what_was_printed_is_kept(box):
    script = "trap '' TERM INT; echo begun; setsid sleep 600 & exec sleep 600 >&- 2>&-"
    done = box(timeout=2).run(["sh", "-c", script])
    assert (done.exit_code, done.stdout, done.timed_out) == (137, "begun\n", True)


def test_what_a_program_leaves_running_does_not_hold_up_its_result(box):
    done = box().run(["sh", "-c", "setsid sleep 600 & echo left"])
    assert (done.exit_code, done.stdout, done.stderr, done.timed_out) == (0, "left\n", "", False)


@pytest.mark.parametrize(("size", "cut"), [(MB, False), (8 * MB, True)])
def test_each_stream_is_cut_at_a_mebibyte_and_the_program_goes_on(box, size, cut):
    script = f"yes | head -c {size}; yes n | head -c {size} >&2; echo > finished"
    done = box().run(["sh", "-c", script], outputs=["finished"])
    assert (done.stdout == "y\n" * (MB // 2), done.stderr == "n\n" * (MB // 2)) == (True, True)
    assert (done.truncated, list(done.files)) == (cut, ["finished"])


def test_an_output_with_holes_cannot_be_larger_than_the_disk(box):
    code = 'open("small", "w").write("x"); open("huge", "w").truncate(2**40)'
    done = python(box(disk_mb=1), code, outputs=["small", "huge"])
    assert (done.files, done.truncated, done.timed_out) == ({"small": b"x"}, True, False)
