"""Signs events, so that a receiver can check that they came from this deployment."""

import hmac
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa
from standardwebhooks import Webhook

from hitl.errors import ConfigError
from hitl.policy import Policies
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.settings import WEBHOOK_SECRET_ADVICE, Settings
from hitl.store.tables import WebhookSaltRow
from hitl.store.transaction import Tx

NO_SECRET = (
    f"The policy has a webhook, but HITL_WEBHOOK_SECRET is not set. {WEBHOOK_SECRET_ADVICE}."
)


def require_secret(settings: Settings, policies: Policies) -> None:
    """Raises `ConfigError` if any policy has a webhook and there is no secret to sign with."""
    if not settings.webhook_secrets and any(each.webhooks.keys for each in policies.all().values()):
        raise ConfigError(NO_SECRET)


def tenant_secrets(tx: Tx, secrets: Sequence[str], policies: Policies, tenant: str) -> list[str]:
    """Returns the secrets that sign a tenant's webhooks.

    With a policy file per tenant, each tenant gets derived secrets, so it cannot forge another's
    events. The default tenant, and all tenants of a single policy file, use `secrets` as they are.
    """
    if tenant == DEFAULT_TENANT or None in policies.all():
        return list(secrets)
    label = f"{tx.value(sa.select(WebhookSaltRow.salt))} {tenant}".encode()
    keys = (hmac.digest(each.rstrip("=").encode(), label, "sha256") for each in secrets)
    return [f"whsec_{b64encode(key).decode()}" for key in keys]


def signed_headers(secrets: Sequence[str], message_id: str, body: bytes) -> dict[str, str]:
    """Returns the signature headers. They carry the current time, as receivers refuse old ones."""
    now = datetime.now(UTC)
    signatures = (Webhook(secret).sign(message_id, now, body) for secret in secrets)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
