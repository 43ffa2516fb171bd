"""The SDK's Socket Mode client, mended where it would lose clicks.

JOINED: Takes clicks over a WebSocket, for a team with no public URL.
"""

import fcntl
import logging
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.builtin.frame_header import FrameHeader
from slack_sdk.socket_mode.builtin.internals import _build_data_frame_for_sending
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

from hitl.channels.slack.client import SlackRateLimited, SlackUnavailable, socket_url
from hitl.channels.slack.receiver import THREADS, SlackReceiver
from hitl.errors import HitlError
from hitl.logs import log
from hitl.settings import Settings

_log = logging.getLogger("slack_sdk.socket_mode")
_log.setLevel(logging.WARNING)  # Below that it quotes payloads, with all that was typed.


class SocketConnection(SocketModeClient):
    """Used once. The SDK's own way of reconnecting reads no click for seconds at a time."""

    def __init__(self, url: str) -> None:
        super().__init__("", _log, auto_reconnect_enabled=False, concurrency=THREADS)
        self.wss_uri = url
        self._has_notice = False

    @property
    def is_wanted(self) -> bool:
        return self.is_connected() and not self._has_notice

    def is_connected(self) -> bool:
        """The SDK takes half a minute to notice a connection that ended with no goodbye."""
        if not (self.current_session and (sock := self.current_session.sock)):
            return False
        try:
            with socket.fromfd(sock.fileno(), sock.family, sock.type) as beneath_tls:
                beneath_tls.setblocking(False)
                return bool(beneath_tls.recv(1, socket.MSG_PEEK))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def connect_to_new_endpoint(self, force: bool = False) -> None:
        self._has_notice = True

    def send_message(self, message: str) -> None:
        """The SDK writes once, which may send only the start of a long dialog."""
        if not (self.current_session and (sock := self.current_session.sock)):
            raise SlackUnavailable("The connection closed before a click was acknowledged.")
        with self.current_session.sock_send_lock:
            sock.sendall(_build_data_frame_for_sending(message, FrameHeader.OPCODE_TEXT))

    def close(self) -> None:
        self.message_workers.shutdown()  # The clicks in hand are acknowledged first.
        self.current_session_state.terminated = True
        if self.current_session:
            with suppress(OSError):
                self.current_session.ping("closing")  # The answer wakes the reader that it awaits.
        super().close()


LOOK_SECONDS = 0.25

_LONGEST_WAIT_SECONDS = 30
# Slack warns this long before it closes a connection, and may use it until then.
_NOTICE_SECONDS = 10
_LEAVING_SECONDS = 5


class SocketMode:
    """Make it before forking. Of the processes that then serve it, one at a time connects."""

    def __init__(self, settings: Settings, receiver: SlackReceiver) -> None:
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
        retiring: SocketConnection | None = None
        wait = LOOK_SECONDS
        while not self._stopping.is_set():
            began, at_least = time.monotonic(), 0.0
            try:
                connection = self._connect()
            except Exception as error:
                unexpected = not isinstance(error, HitlError) and error
                log.warning("slack.socket_failed", error=str(error), exc_info=unexpected)
                at_least = (
                    error.at_least.total_seconds() if isinstance(error, SlackRateLimited) else 0
                )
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

    def _connect(self) -> SocketConnection:
        connection = SocketConnection(socket_url(self._settings))
        connection.socket_mode_request_listeners.append(self._answer)
        connection.connect()
        if not connection.is_connected():
            connection.close()
            raise SlackUnavailable("Slack's WebSocket did not answer.")
        return connection

    def _retire(self, connection: SocketConnection | None, seconds: float) -> None:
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
