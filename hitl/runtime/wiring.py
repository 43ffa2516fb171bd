"""Builds an `Engine` or a `Purge` with the hooks of every registered channel."""

from datetime import timedelta

from hitl import limits
from hitl.app import App
from hitl.audit import Actor
from hitl.channels.registry import CHANNELS
from hitl.engine import Engine
from hitl.engine.purge import Purge
from hitl.policy import Policies
from hitl.store.database import Database


def build_engine(
    database: Database,
    app: App,
    policies: Policies,
    lease: timedelta,
    max_open_requests: int = limits.OPEN_REQUESTS,
) -> Engine:
    return Engine(database, app, policies, lease, tuple(CHANNELS), max_open_requests)


def build_purge(
    database: Database, policies: Policies, actor: Actor, dry_run: bool = False
) -> Purge:
    return Purge(database, policies, tuple(CHANNELS), actor, dry_run)
