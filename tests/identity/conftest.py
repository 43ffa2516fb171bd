import pytest


@pytest.fixture
def system(mail_system):
    return mail_system
