"""Under a folder of policies, one tenant's secret is of no use against another's receiver."""

from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.channels.webhook.support import POLICY, chat
from tests.support.apps.mail_shop import MAIL_SHOP
from tests.support.cli import Cli
from tests.support.fakes.webhook_receiver import SECRET, status
from tests.support.system import System

TENANTS = ("default", "acme", "globex")
NEW_SECRET = "whsec_" + "bmV3" * 8


@pytest.fixture
def cli(tmp_path, monkeypatch, receiver, database_url):
    monkeypatch.chdir(tmp_path)
    receiver.answers["/all"] = status(204)
    for tenant in TENANTS:
        Path(f"{tenant}.toml").write_text(POLICY.replace("URL", receiver.url))
    policy = {"HITL_POLICY": str(tmp_path)}
    return Cli(policy | {"HITL_WEBHOOK_SECRET": SECRET, "DATABASE_URL": database_url})


def secret_of(cli, tenant, **env):
    return cli.run("webhook", "secret", "--tenant", tenant, **env).stdout.strip()


def event_of(tenant, cli, database, receiver):
    path, secret = Path(cli.env["HITL_POLICY"]), cli.env["HITL_WEBHOOK_SECRET"]
    chat(System(database, path, MAIL_SHOP, tenant, receiver=receiver, hitl_webhook_secret=secret))
    return receiver.tries.pop()


def verifies(secret, post):
    try:
        return bool(Webhook(secret).verify(post.body, post.headers))
    except WebhookVerificationError:
        return False


def test_each_tenants_events_verify_with_its_secret_alone(cli, database, receiver):
    secrets = {tenant: secret_of(cli, tenant) for tenant in TENANTS}
    assert secrets["default"] == SECRET == cli("webhook", "secret").strip()
    for tenant in TENANTS:
        post = event_of(tenant, cli, database, receiver)
        assert [each for each in TENANTS if verifies(secrets[each], post)] == [tenant]


def test_the_default_tenants_secret_is_not_enough_to_derive_anothers(cli, _hitl_databases):
    with _hitl_databases.fresh(migrated=False) as url:
        cli.run("migrate", DATABASE_URL=url)
        assert secret_of(cli, "acme", DATABASE_URL=url) != secret_of(cli, "acme")


def test_during_a_rotation_the_old_and_the_new_secret_verify(cli, database, receiver):
    old, new = secret_of(cli, "acme"), secret_of(cli, "acme", HITL_WEBHOOK_SECRET=NEW_SECRET)
    cli.env["HITL_WEBHOOK_SECRET"] = f"{NEW_SECRET} {SECRET}"
    post = event_of("acme", cli, database, receiver)
    assert secret_of(cli, "acme") == new != old
    assert verifies(old, post) and verifies(new, post)


def test_with_one_policy_file_its_receiver_verifies_every_tenants_events(cli, database, receiver):
    cli.env["HITL_POLICY"] = "default.toml"
    assert secret_of(cli, "acme") == SECRET
    assert verifies(SECRET, event_of("acme", cli, database, receiver))


def test_an_unknown_tenant_or_a_missing_secret_is_refused(cli):
    assert "has no policy" in cli.refusal("webhook", "secret", "--tenant", "acne")
    assert "openssl rand" in cli.refusal("webhook", "secret", HITL_WEBHOOK_SECRET=None)
