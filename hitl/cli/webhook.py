"""`hitl webhook`: prints the secret that a webhook receiver verifies events with."""

import click

from hitl.channels.webhook import tenant_secrets
from hitl.cli import output
from hitl.cli.database import connect
from hitl.cli.environment import load_settings
from hitl.cli.options import tenant_option
from hitl.errors import ConfigError
from hitl.policy import Policies
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.settings import WEBHOOK_SECRET_ADVICE


@click.group()
def webhook() -> None:
    """Set up the receivers of webhooks."""


@webhook.command()
@tenant_option("The tenant whose secret to print.", default=DEFAULT_TENANT, show_default=True)
def secret(tenant: str) -> None:
    """Print the secret that signs a tenant's webhook events.

    While the secret is being rotated, the command prints the new secret.
    """
    settings = load_settings()
    if not settings.webhook_secrets:
        raise ConfigError(f"HITL_WEBHOOK_SECRET is not set. {WEBHOOK_SECRET_ADVICE}.")
    policies = Policies(settings.hitl_policy)
    policies.for_tenant(tenant)  # This raises if the tenant has no policy.
    with connect(settings).snapshot() as tx:
        output.echo(tenant_secrets(tx, settings.webhook_secrets, policies, tenant)[0])
    if None in policies.all() and tenant != DEFAULT_TENANT:
        output.note(
            "With one policy file, all tenants share its receivers and this secret. "
            "For a secret of its own, give the tenant a file in a folder of policies."
        )
