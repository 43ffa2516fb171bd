"""Notices edits, those made during a restart included."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

from watchfiles import Change, watch

_NOT_THE_PROJECT = {"venv", "node_modules", "site-packages", "__pycache__"}


@contextmanager
def edits(folder: Path) -> Iterator[SimpleQueue[Path]]:
    """A queue of the code, `.env` and policy files under `folder` that change."""
    changed: SimpleQueue[Path] = SimpleQueue()
    stopping = threading.Event()

    def matters(change: Change, name: str) -> bool:
        path = Path(name).relative_to(folder)
        if any(part.startswith(".") or part in _NOT_THE_PROJECT for part in path.parts):
            return path == Path(".env")
        return path.suffix.lower() in (".py", ".toml") and not path.name.startswith("test_")

    def follow() -> None:
        for batch in watch(
            folder, watch_filter=matters, stop_event=stopping, ignore_permission_denied=True
        ):
            for _, name in batch:
                changed.put(Path(name).relative_to(folder))

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield changed
    finally:
        stopping.set()
        thread.join()
