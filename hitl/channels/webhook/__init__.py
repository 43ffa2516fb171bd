"""Sends signed events to other programs, in the Standard Webhooks format, each by its own job."""

from hitl.channels.webhook.signing import require_secret, tenant_secrets

__all__ = ["require_secret", "tenant_secrets"]
