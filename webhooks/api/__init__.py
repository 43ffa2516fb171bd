"""The routes under `/v1/agent`."""

from . import approvals, audit, calls, workflows

BLUEPRINTS = (workflows.routes, calls.routes, approvals.routes, audit.routes)
