"""Mail: one message to one person, each sent by a job of its own."""

from hitl.channels.email.send_link import (
    SIGN_IN_LINK_LIFETIME_TEXT,
    send_fresh_link,
    send_sign_in_link,
)
from hitl.channels.email.smtp import SmtpClient

__all__ = ["SIGN_IN_LINK_LIFETIME_TEXT", "SmtpClient", "send_fresh_link", "send_sign_in_link"]
