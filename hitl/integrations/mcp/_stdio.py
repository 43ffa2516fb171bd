"""Standard input, read so that the proxy can end while its client is silent."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from contextlib import suppress


class InputLines:
    """The SDK reads in a thread that cannot be left behind, and would keep the process alive."""

    def __init__(self) -> None:
        self._lines = asyncio.Queue[str | None]()

    async def __aiter__(self) -> AsyncIterator[str]:
        threading.Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()
        while (line := await self._lines.get()) is not None:
            yield line

    def close(self) -> None:
        self._lines.put_nowait(None)

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError), os.fdopen(os.dup(0), "rb") as stream:
                for line in stream:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line.decode(errors="replace"))
            loop.call_soon_threadsafe(self.close)
