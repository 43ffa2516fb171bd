"""The SDK's Socket Mode client, mended where it would lose clicks."""

import logging
import socket
from contextlib import suppress

from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.builtin.frame_header import FrameHeader
from slack_sdk.socket_mode.builtin.internals import _build_data_frame_for_sending

from hitl.channels.slack.api import NoAnswer
from hitl.channels.slack.receiver import THREADS

_log = logging.getLogger("slack_sdk.socket_mode")
_log.setLevel(logging.WARNING)  # Below that it quotes payloads, with all that was typed.


class Connection(SocketModeClient):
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
            raise NoAnswer("The connection closed before a click was acknowledged.")
        with self.current_session.sock_send_lock:
            sock.sendall(_build_data_frame_for_sending(message, FrameHeader.OPCODE_TEXT))

    def close(self) -> None:
        self.message_workers.shutdown()  # The clicks in hand are acknowledged first.
        self.current_session_state.terminated = True
        if self.current_session:
            with suppress(OSError):
                self.current_session.ping("closing")  # The answer wakes the reader that it awaits.
        super().close()
