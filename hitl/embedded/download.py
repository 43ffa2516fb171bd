"""The script that `binaries` runs: `download.py PREFIX SPEC...` installs from conda-forge."""

import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rattler import Gateway, VirtualPackage, install, solve


async def download(prefix: Path, specs: list[str]) -> None:
    prefix.mkdir()
    with TemporaryDirectory(dir=prefix) as scratch:
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=Path(scratch, "index")),
            virtual_packages=VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Fetching {len(records)} packages, {megabytes:.0f} MB.", file=sys.stderr)
        await install(records, prefix, cache_dir=Path(scratch, "packages"), show_progress=True)
    for path in prefix.rglob("*"):  # Packages ship group-writable files, whatever the umask is.
        if not path.is_symlink():
            path.chmod(path.stat().st_mode & 0o755)


if __name__ == "__main__":
    try:
        asyncio.run(download(Path(sys.argv[1]), sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # rattler's errors share no base class.
        print(error)
        sys.exit(1)
