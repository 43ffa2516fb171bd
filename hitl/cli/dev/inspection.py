"""Loads the user's app and policy in a process of its own, where no stale module is left."""

import signal
import subprocess
import sys
from collections.abc import Mapping

from pydantic import BaseModel

from hitl.app import load_app
from hitl.embedded.tether import tether
from hitl.errors import ConfigError, HitlError
from hitl.identity.tokens import DEFAULT_TENANT
from hitl.policy import Policies
from hitl.settings import Settings

_MARK = "\0project "
"""Tells our line from whatever the app prints as it is imported."""


class Project(BaseModel):
    agents: dict[str, list[str]]
    """The tools of each, the riskiest first."""
    reviewers: list[str]
    admins: list[str]
    has_webhooks: bool


def inspect_project(env: Mapping[str, str]) -> Project:
    """Raises whatever would stop the services from starting."""
    child = tether(
        [sys.executable, "-P", "-m", __name__],
        signal.SIGKILL,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        output, errors = child.process.communicate()
    finally:
        child.process.kill()
        child.process.wait()
        child.release()
    _, marked, found = output.partition(_MARK.encode())
    if not marked:
        raise ConfigError(errors.decode(errors="replace").strip() or "Importing the app exits.")
    return Project.model_validate_json(found.splitlines()[0])


def _load() -> Project:
    settings = Settings.load()
    policy = Policies(settings.hitl_policy).for_tenant(DEFAULT_TENANT)
    app = load_app(settings.hitl_app)
    return Project(
        agents={
            name: sorted(agent.tool_names, key=lambda tool: -app.tools[tool].risk_tier.rank)
            for name, agent in app.agents.items()
        },
        reviewers=sorted({member for group in policy.groups.values() for member in group.members}),
        admins=sorted(policy.admins),
        has_webhooks=bool(policy.webhooks.keys),
    )


if __name__ == "__main__":
    try:
        print(_MARK + _load().model_dump_json())
    except HitlError as error:
        sys.exit(str(error))
