"""The `hitl` fixture. Nothing heavy is imported until a test asks for it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hitl.app import App
    from hitl.testing.databases import Databases
    from hitl.testing.harness import Harness


@pytest.fixture(scope="session")
def _hitl_databases() -> Iterator["Databases"]:
    from hitl.embedded.servers import run_postgres
    from hitl.testing.databases import Databases

    with ExitStack() as stack:
        url = os.environ.get("HITL_TEST_DATABASE_URL")
        url = url or stack.enter_context(run_postgres(durable=False)).url
        yield stack.enter_context(closing(Databases(url)))


@pytest.fixture
def hitl(_hitl_databases: "Databases") -> Iterator[Callable[..., "Harness"]]:
    """`hitl(app, policy="policy.toml")` runs the real engine on a database of its own.

    `tenant` picks a file from a folder of policies. `now` sets the clock, for working hours.
    """
    from hitl.policy import Policies
    from hitl.runtime.wiring import build_engine
    from hitl.schemas.enums import DEFAULT_TENANT
    from hitl.store.database import DEFAULT_LEASE, Database
    from hitl.testing.harness import Harness

    with ExitStack() as stack:

        def open_harness(
            app: "App",
            policy: str | os.PathLike[str] = "policy.toml",
            *,
            tenant: str = DEFAULT_TENANT,
            now: datetime | None = None,
        ) -> Harness:
            policies = Policies(Path(policy), app)
            url = stack.enter_context(_hitl_databases.fresh())
            database = stack.enter_context(closing(Database(url)))
            harness = Harness(build_engine(database, app, policies, DEFAULT_LEASE), tenant)
            if now:
                harness._clock.move_to(now)
            return harness

        yield open_harness
