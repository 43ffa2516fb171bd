"""The gate for agents that run elsewhere: they request a call, claim it, and report on it."""

from hitl.engine.external.claim import claim, revoke_if_lapsed
from hitl.engine.external.report import report
from hitl.engine.external.request import request_action

__all__ = ["claim", "report", "request_action", "revoke_if_lapsed"]
