"""Signed events for other programs, in the Standard Webhooks format. A job sends each one."""

from hitl.channels.webhook.signing import require_secret

__all__ = ["require_secret"]
