import json
import subprocess
import sys
from pathlib import Path

import pytest

from hitl.app import ToolPart, load_app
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


def test_an_app_that_changes_directory_moves_its_tools_and_not_us(project):
    (project / "data").mkdir()
    (project / "shop_agent.py").write_text(
        "import os, hitl\nos.chdir('data')\napp = hitl.App()\n"
        "@app.tool(risk_tier='low')\ndef where():\n 'Where am I?'\n return os.getcwd()"
    )

    app = load_app("shop_agent:app")

    with app.in_working_directory():
        assert app.tools["where"].invoke(None, {}, ToolPart.TOOL) == str(project / "data")
    assert Path.cwd() == project


@pytest.mark.parametrize(
    ("setup", "tools_line"),
    [
        ("", '{"event": "Paid"'),
        ("logging.basicConfig(format='shop: %(message)s')", "shop: Paid"),
        ("logging.config.dictConfig({'version': 1, 'loggers': {'hitl': {'level': 50}}})", "{"),
        ("logging.disable(logging.INFO)", "{"),
    ],
)
def test_an_apps_logging_applies_to_its_tools_and_leaves_ours_whole(project, setup, tools_line):
    (project / "shop_agent.py").write_text(f"import logging.config, hitl\n{setup}\napp=hitl.App()")
    program = """
import logging
from hitl import logs
from hitl.app import load_app
logs.configure_logging()
load_app("shop_agent:app")
logs.log.info("worker.ready", slots=2)
logs.use_app_logging()
logging.getLogger("shop").warning("Paid")
"""

    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    ours, theirs = ran.stderr.splitlines()
    assert json.loads(ours).items() >= {"event": "worker.ready", "slots": 2}.items()
    assert theirs.startswith(tools_line)
