import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hitl.embedded import binaries
from hitl.embedded.binaries import ensure_installed, server_bin_dir
from hitl.embedded.ports import free_port
from hitl.errors import ConfigError


def test_the_programs_run_and_no_other_user_can_replace_them():
    program = server_bin_dir() / "postgres"
    assert "(PostgreSQL) 17." in subprocess.check_output([program, "--version"], text=True)
    for path in [program, *program.parents[:3]]:
        assert path.stat().st_mode & 0o022 == 0, path


def test_offline_it_says_what_to_do_and_trusts_no_half_install(tmp_path, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    half_installed = tmp_path / "prefix" / "bin"
    half_installed.mkdir(parents=True)
    with pytest.raises(ConfigError, match="The first run needs the network"):
        ensure_installed(tmp_path / "prefix", "valkey-server")
    assert not half_installed.exists()


def test_concurrent_first_uses_download_once(tmp_path, monkeypatch):
    downloads = []

    def download(prefix, specs, lock):
        downloads.append(specs)
        subprocess.run(["mkdir", prefix], check=True)

    monkeypatch.setattr(binaries, "_download", download)
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda _: ensure_installed(tmp_path / "prefix", "tool"), range(8)))
    assert (found, downloads) == ({tmp_path / "prefix" / "bin"}, [("tool",)])


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match=r"Cannot install into .*file/prefix"):
        ensure_installed(tmp_path / "file" / "prefix", "valkey-server")
