from dataclasses import replace

import pytest

from tests.channels.webhook.support import POLICY
from tests.support.apps.mail_shop import MAIL_SHOP
from tests.support.fakes.webhook_receiver import Receiver
from tests.support.system import System


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def system(database, receiver, tmp_path):
    example = replace(MAIL_SHOP, policy=POLICY.replace("URL", receiver.url), settings={})
    return System(database, tmp_path / "policy.toml", example, receiver=receiver)
