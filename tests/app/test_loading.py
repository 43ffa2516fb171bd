import sys

import pytest

from hitl.app import load_app
from hitl.errors import ConfigError


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("shop_agent", None)


def test_the_app_is_found_from_the_working_directory(project):
    (project / "shop_agent.py").write_text("import hitl\napp = hitl.App()\napp.agent('support')")

    assert list(load_app("shop_agent:app").agents) == ["support"]


def test_with_no_app_there_are_no_agents():
    assert load_app(None).agents == {}


@pytest.mark.parametrize(
    ("spec", "source", "complaint"),
    [
        ("shop_agent", "", "module:attribute"),
        ("shop_agent.py:app", "", "module:attribute"),
        ("shop_agnet:app", "", "no module 'shop_agnet'"),
        ("shop_agent:app", "app = 1", "not a hitl.App"),
        ("shop_agent:app", "import stripe_sdk", r"(?s)shop_agent.py\", line 1.*'stripe_sdk'"),
        ("shop_agent:app", "def broken(:", r"(?s)line 1.*SyntaxError"),
    ],
)
def test_an_app_that_cannot_be_loaded_says_why(project, spec, source, complaint):
    (project / "shop_agent.py").write_text(source)

    with pytest.raises(ConfigError, match=complaint):
        load_app(spec)
