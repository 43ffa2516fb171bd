"""Checks that ask Redis, Anthropic and Slack.

JOINED: Checks of how reviewers get in: the inbox's settings, the mail server and the provider.

JOINED: Checks of the outgoing webhooks. They send nothing: a receiver might act on it.
"""

from collections import defaultdict
from datetime import timedelta
from urllib.parse import urlsplit

import anthropic
import requests
import sqlalchemy as sa
from redis.exceptions import MovedError, ResponseError

from hitl.channels.email import SmtpClient, outbox
from hitl.channels.slack import channel
from hitl.channels.webhook import require_secret
from hitl.cli import output
from hitl.cli.doctor.results import CheckContext, CheckResults, fail, list_briefly, ok, skip, warn
from hitl.errors import BrokerUnavailable
from hitl.identity import oidc_provider
from hitl.runtime.broker import Broker
from hitl.settings import is_localhost, is_unencrypted
from hitl.store.tables import DeliveryRow
from hitl.store.transaction import Tx
from hitl.text import shorten

_ANTHROPIC_SECONDS = 8


def check_redis(deployment: CheckContext) -> CheckResults:
    broker = Broker(deployment.settings.require_redis_url())
    try:
        broker.depths()
        broker.send_test_job()
    except BrokerUnavailable as error:
        yield fail(f"{error}\n{_redis_remedy(error)} Work waits meanwhile; none is lost.")
    else:
        yield ok("A test job went through it.")


def _redis_remedy(error: BrokerUnavailable) -> str:
    if "certificate verify failed" in str(error):
        return (
            "Add ?ssl_ca_certs=/path/ca.pem to REDIS_URL. "
            "For a self-signed certificate, as on Heroku, set HITL_REDIS_VERIFY_TLS=false."
        )
    if isinstance(error.__cause__, MovedError):
        node = ":".join(map(str, error.__cause__.node_addr))
        return f"hitl follows no redirect in a cluster. Point REDIS_URL at the primary {node}."
    if isinstance(error.__cause__, ResponseError):
        return "Point REDIS_URL at a primary with free memory, as a user with all rights to hitl:*."
    return "Start it, or correct REDIS_URL."


def check_api_key(deployment: CheckContext) -> CheckResults:
    """Looks the agents' models up, which costs no tokens."""
    agents = deployment.app.agents.values() if deployment.app else ()
    if not (models := sorted({agent.model for agent in agents})):
        yield skip("There is no agent to need one.")
        return
    try:
        with anthropic.Anthropic(max_retries=0, timeout=_ANTHROPIC_SECONDS) as client:
            if client.api_key or client.auth_token or client.credentials:
                yield from _ask_anthropic(client, models)
            elif deployment.under_dev:
                yield warn(
                    "ANTHROPIC_API_KEY is not set, so `hitl dev` uses a stand-in for Claude."
                )
            else:
                yield fail("ANTHROPIC_API_KEY is not set. Set it where the workers run.")
    except (anthropic.WorkloadIdentityError, anthropic.CredentialsError) as error:
        yield fail(f"The credentials cannot be used: {error}")


def _ask_anthropic(client: anthropic.Anthropic, models: list[str]) -> CheckResults:
    for model in models:
        try:
            client.models.retrieve(model)
            yield ok(f"It works, for {model}.")
        except anthropic.NotFoundError:
            yield fail(f"There is no model {model!r} for this key. Correct the agent's model=.")
        except (anthropic.AuthenticationError, anthropic.PermissionDeniedError) as error:
            yield fail(
                f"Anthropic refuses it ({error.status_code}). "
                "Make a new key in the Claude Console, and set ANTHROPIC_API_KEY."
            )
            return
        except anthropic.APIStatusError as error:
            yield warn(f"Anthropic answered {error.status_code}, so it is unchecked. Try again.")
            return
        except anthropic.APIConnectionError as error:
            yield fail(
                f"{client.base_url.host} did not answer: {error.message} "
                "Check the network and ANTHROPIC_BASE_URL."
            )
            return


def check_slack(deployment: CheckContext) -> CheckResults:
    settings = deployment.settings
    policies = deployment.policies.all().values() if deployment.policies else ()
    groups = [group for policy in policies for group in policy.groups.values()]
    channels = sorted({group.slack_channel for group in groups if group.slack_channel})
    if not (settings.slack_bot_token or settings.slack_signing_secret or settings.slack_app_token):
        if channels:
            yield warn(
                f"The policy names {list_briefly(channels)}, but no card is posted there. "
                "Set SLACK_BOT_TOKEN and SLACK_SIGNING_SECRET."
            )
        else:
            yield skip("It is not set up, so no card is posted.")
    elif problems := channel.check_setup(settings, channels):
        yield from map(fail, problems)
    elif channels or not deployment.policies:
        yield ok(
            f"The token has its scopes, and posts in {output.count(len(channels), 'channel')}."
        )
    else:
        yield warn("The token works, but no card is posted. Give a group a slack_channel.")


_SHORTEST_KEY = 32
_NEW_KEY = "Set it to the output of `openssl rand -hex 32`."


def check_secret_key(deployment: CheckContext) -> CheckResults:
    key = deployment.settings.hitl_secret_key
    if key is None:
        yield warn(f"HITL_SECRET_KEY is not set, so the inbox is closed. {_NEW_KEY}")
    elif len(key) < _SHORTEST_KEY:
        yield warn(f"HITL_SECRET_KEY is short enough to be guessed. {_NEW_KEY}")
    else:
        yield ok("It is set.")


def check_public_url(deployment: CheckContext) -> CheckResults:
    url = deployment.settings.hitl_public_url
    if url is None:
        yield warn(
            "HITL_PUBLIC_URL is not set, so nothing links to the inbox. "
            "Set it to where reviewers reach `hitl web`, like https://hitl.example.com."
        )
    elif urlsplit(url).path:
        yield fail("The inbox cannot be served under a path. Give HITL_PUBLIC_URL a host alone.")
    elif is_unencrypted(url):
        yield warn(f"Links and cookies travel unencrypted to {url}. Serve it over https.")
    elif not _answers(f"{url}/healthz"):
        yield warn(
            f"{url} does not answer from here. Unless only reviewers can reach it, "
            "correct HITL_PUBLIC_URL or the proxy in front of `hitl web`."
        )
    else:
        yield ok(f"{url} answers.")


def check_mail(deployment: CheckContext) -> CheckResults:
    policies = deployment.policies.all().values() if deployment.policies else ()
    mailed = sorted({name for each in policies for name, it in each.groups.items() if it.email})
    if server := SmtpClient.of(deployment.settings):
        server.check()
        yield ok(f"{server.host}:{server.port} takes mail from {server.sender.addr_spec}.")
        if server.scheme == "smtp" and not (server.user or is_localhost(server.host)):
            yield warn("Mail and its links travel unencrypted. Use smtp+starttls:// instead.")
    elif mailed:
        yield fail(
            f"The policy has `email = true` for {list_briefly(mailed)}, but no mail is sent. "
            "Set SMTP_URL and HITL_MAIL_FROM."
        )


def check_unsent_mail(deployment: CheckContext, tx: Tx) -> CheckResults:
    missed = defaultdict(set)
    for each in outbox.undelivered(tx, within=timedelta(days=1)):
        missed[each.error].add(each.recipient)
    for error, people in missed.items():
        yield warn(
            f"A sign-in link or an alert did not reach {list_briefly(sorted(people))}. {error}"
        )


def check_oidc(deployment: CheckContext) -> CheckResults:
    settings = deployment.settings
    if not (url := oidc_provider.discovery_url(settings)):
        return
    if problem := oidc_provider.issuer_problem(settings):
        yield fail(problem)
        return
    try:
        answer = requests.get(url, timeout=oidc_provider.TIMEOUT_SECONDS)
        answer.raise_for_status()
        issuer = str(answer.json()["issuer"])
    except (requests.RequestException, KeyError, TypeError) as error:
        yield fail(
            f"{url} does not describe a provider ({type(error).__name__}). "
            "Check HITL_OIDC_ISSUER and the network."
        )
        return
    if issuer.rstrip("/") != str(settings.hitl_oidc_issuer).rstrip("/"):
        yield fail(
            f"The provider calls itself {shorten(issuer, 200)}. Set HITL_OIDC_ISSUER to that."
        )
    else:
        yield ok(
            f"It answers. Its redirect URI is {settings.hitl_public_url}{oidc_provider.CALLBACK}."
        )


def _answers(url: str) -> bool:
    try:
        return requests.get(url, timeout=oidc_provider.TIMEOUT_SECONDS).ok
    except requests.RequestException:
        return False


def check_webhooks(deployment: CheckContext) -> CheckResults:
    if deployment.policies is None:
        return
    require_secret(deployment.settings, deployment.policies)
    addresses = {
        f"{key} of tenant {tenant}" if tenant else key: policy.webhooks.address([key]) or ""
        for tenant, policy in deployment.policies.all().items()
        for key in policy.webhooks.keys
    }
    if addresses:
        secrets = output.count(len(deployment.settings.webhook_secrets), "secret")
        yield ok(f"Events for {list_briefly(list(addresses))} are signed with {secrets}.")
    if exposed := [name for name, address in addresses.items() if is_unencrypted(address)]:
        yield warn(f"Events travel unencrypted to {list_briefly(exposed)}. Use https.")


def check_unsent_events(deployment: CheckContext, tx: Tx) -> CheckResults:
    cause = DeliveryRow.tenant, DeliveryRow.error
    troubled = sa.select(*cause, sa.func.count()).where(DeliveryRow.error.is_not(None))
    for tenant, error, number in tx.execute(troubled.group_by(*cause).order_by(*cause)):
        yield fail(
            f"Not delivered: {output.count(number, 'event')} of tenant {tenant}. {error}\n"
            "Mend that. They are tried again for hours, and after that by `hitl jobs retry --all`."
        )
