"""The routes under `/v1/agent`."""

from . import approvals, audit, calls, gate, workflows

BLUEPRINTS = (workflows.routes, calls.routes, gate.routes, approvals.routes, audit.routes)
