"""Takes clicks over a WebSocket, for a team with no public URL."""

import fcntl
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

from hitl.channels.slack.api import NoAnswer, Throttled, socket_url
from hitl.channels.slack.receiver import Receiver
from hitl.channels.slack.websocket import Connection
from hitl.errors import HitlError
from hitl.settings import Settings
from hitl.telemetry import log

LOOK_SECONDS = 0.25

_LONGEST_WAIT_SECONDS = 30
# Slack warns this long before it closes a connection, and may use it until then.
_NOTICE_SECONDS = 10
_LEAVING_SECONDS = 5


class SocketMode:
    """Make it before forking. Of the processes that then serve it, one at a time connects."""

    def __init__(self, settings: Settings, receiver: Receiver) -> None:
        self._settings, self._receiver = settings, receiver
        self._turn = tempfile.TemporaryFile()  # noqa: SIM115
        self._stopping = threading.Event()

    @contextmanager
    def serving(self) -> Iterator[None]:
        thread = threading.Thread(target=self._serve, name="slack-socket", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join(_LEAVING_SECONDS)

    def _serve(self) -> None:
        while not self._take_turn():
            if self._stopping.wait(LOOK_SECONDS):
                return
        retiring: Connection | None = None
        wait = LOOK_SECONDS
        while not self._stopping.is_set():
            began, at_least = time.monotonic(), 0.0
            try:
                connection = self._connect()
            except Exception as error:
                unexpected = not isinstance(error, HitlError) and error
                log.warning("slack.socket_failed", error=str(error), exc_info=unexpected)
                at_least = error.at_least.total_seconds() if isinstance(error, Throttled) else 0
            else:
                log.info("slack.socket_connected")
                self._retire(retiring, _NOTICE_SECONDS)
                while connection.is_wanted and not self._stopping.wait(LOOK_SECONDS):
                    pass
                retiring = connection
            # One that Slack closes at once has failed too, and must not be retried in a loop.
            lasted = time.monotonic() - began > _LONGEST_WAIT_SECONDS
            wait = LOOK_SECONDS if lasted else min(wait * 2, _LONGEST_WAIT_SECONDS)
            self._stopping.wait(max(at_least, 0 if lasted else wait))
        self._retire(retiring, 0)

    def _take_turn(self) -> bool:
        """The lock is one process's own, and the kernel frees it however that process ends."""
        try:
            fcntl.lockf(self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _connect(self) -> Connection:
        connection = Connection(socket_url(self._settings))
        connection.socket_mode_request_listeners.append(self._answer)
        connection.connect()
        if not connection.is_connected():
            connection.close()
            raise NoAnswer("Slack's WebSocket did not answer.")
        return connection

    def _retire(self, connection: Connection | None, seconds: float) -> None:
        if connection:
            deadline = time.monotonic() + seconds
            while connection.is_connected() and time.monotonic() < deadline:
                if self._stopping.wait(LOOK_SECONDS):
                    break
            connection.close()

    def _answer(self, connection: BaseSocketModeClient, request: SocketModeRequest) -> None:
        """With no acknowledgement, Slack tells the reviewer that the click failed."""
        body = None
        if request.type == "interactive":
            reply = self._receiver.receive(request.payload)
            if reply.status is not HTTPStatus.OK:
                return
            body = reply.body
        connection.send_socket_mode_response(SocketModeResponse(request.envelope_id, body))
