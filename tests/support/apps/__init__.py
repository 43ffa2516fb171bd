"""The example apps that the tests run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from hitl import App
from hitl.testing.script import Block
from tests.support import policies


@dataclass(frozen=True)
class Example:
    """An app, with the policy and the settings that a `System` uses unless it is given others."""

    build: Callable[[list], App]
    """Makes the app. Its tools note their effects in the list, which becomes `System.ran`."""
    policy: str = policies.policy()
    input: str = "Please help"
    """The user's first message."""
    call: Block | None = None
    """A call that needs approval, which `System.ask()` makes if it is given none."""
    model: Callable | None = None
    """Answers in place of the replies that a test scripts."""
    has_callers: bool = False
    """Whether the system starts with the API clients `agent`, `admin` and `ana`."""
    settings: dict = field(default_factory=dict)
