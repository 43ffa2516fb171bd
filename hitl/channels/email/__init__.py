"""Mail: one message to one person, each sent by a job of its own."""

from hitl.channels.email.asking import SIGN_IN_LINK_LASTS, send_fresh_link, send_sign_in_link
from hitl.channels.email.server import Server

__all__ = ["SIGN_IN_LINK_LASTS", "Server", "send_fresh_link", "send_sign_in_link"]
