"""Checks of what is in this folder and this environment.

JOINED: Runs a program in each of the app's sandboxes.
"""

import math

from hitl.app import App
from hitl.cli import output
from hitl.cli.doctor.results import CheckResult, CheckResults, CheckStatus, fail, ok, skip, warn
from hitl.cli.policy import review_with_calendars
from hitl.errors import SandboxError
from hitl.policy import Policies
from hitl.sandbox import Sandbox, tools
from hitl.sandbox.runner import config_of
from hitl.settings import environment_warnings

# For the worker to record the result of a tool that used all its time.
_MARGIN_SECONDS = 5


def check_settings() -> CheckResults:
    return map(warn, environment_warnings())


def check_app(loaded: App, name: str | None) -> CheckResults:
    if loaded.agents:
        yield ok(f"{output.count(len(loaded.tools), 'tool')}; agents: {', '.join(loaded.agents)}.")
    elif name:
        yield warn(f"{name} has no agent. Define one with app.agent().")
    else:
        yield ok("HITL_APP is not set, so this service only gates agents that run elsewhere.")


def check_policy(policies: Policies, loaded: App | None) -> CheckResults:
    for tenant, each in policies.all().items():
        whose = f"Tenant {tenant}: " if tenant else ""
        rules = output.count(len(each.rules), "rule")
        yield ok(f"{whose}{rules}, in {each.spec.mode.lower()} mode.")
        yield from (
            warn(whose + warning)
            for warning in review_with_calendars(each, loaded or App()).warnings
        )


def check_shutdown(loaded: App | None) -> CheckResults:
    if not (loaded and loaded.tools):
        yield skip("There are no tools to go by.")
        return
    slowest = max(loaded.tools.values(), key=lambda tool: tool.timeout)
    yield ok(
        f"Allow workers a grace period of {math.ceil(slowest.timeout) + _MARGIN_SECONDS}s "
        f"between TERM and KILL: {slowest.name} may take {slowest.timeout:g}s."
    )


_PROBE = """
echo > written || { echo "/work cannot be written to"; exit 1; }
if (echo > /written) 2>/dev/null; then echo "/ can be written to"; exit 1; fi
for shared; do
    [ -r "$shared" ] || { echo "its user cannot read $shared. Allow that with chmod"; exit 1; }
done
"""


def check_sandboxes(boxes: set[Sandbox]) -> CheckResults:
    if boxes:
        alike = {config_of(box): box for box in boxes}
        yield from (_check_sandbox(alike[bounds]) for bounds in sorted(alike, key=repr))
        return
    found = _check_sandbox(Sandbox())
    verdict = "works" if found.status is CheckStatus.OK else f"would not work here. {found.message}"
    yield ok(f"The app makes none as it loads. The default one {verdict.removesuffix('.')}.")


def _check_sandbox(box: Sandbox) -> CheckResult:
    runtime, limits = tools.describe_runtime(config_of(box)), tools.describe_limits(config_of(box))
    try:
        shared = map(str, config_of(box).read_only)
        done = box.run(["/bin/sh", "probe.sh", *shared], files={"probe.sh": _PROBE})
    except SandboxError as error:
        return fail(str(error))
    if done.exit_code:
        why = f"it ran out of {' and '.join(done.exceeded)}" if done.exceeded else done.stdout
        return fail(f"A trial in {runtime} failed: {why.strip() or done.stderr.strip()}.")
    return ok(f"{runtime} ran a program with {limits}.")
