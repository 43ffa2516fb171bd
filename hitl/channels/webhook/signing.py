"""The headers by which a receiver knows that an event is ours."""

from collections.abc import Sequence
from datetime import UTC, datetime

from standardwebhooks import Webhook

from hitl.errors import ConfigError
from hitl.policy import Policies
from hitl.settings import NEW_WEBHOOK_SECRET, Settings

NO_SECRET = f"The policy has a webhook, but HITL_WEBHOOK_SECRET is not set. {NEW_WEBHOOK_SECRET}."


def require_secret(settings: Settings, policies: Policies) -> None:
    if not settings.webhook_secrets and any(each.webhooks.keys for each in policies.all().values()):
        raise ConfigError(NO_SECRET)


def signed_headers(secrets: Sequence[str], message_id: str, body: bytes) -> dict[str, str]:
    """Dated by this try, not by the event: a receiver refuses what is five minutes old."""
    now = datetime.now(UTC)
    signatures = (Webhook(secret).sign(message_id, now, body) for secret in secrets)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
