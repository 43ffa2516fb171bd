"""Runs a program in each of the app's sandboxes."""

from hitl.cli.doctor.findings import Finding, Findings, Status, fail, ok
from hitl.errors import SandboxError
from hitl.sandbox import Sandbox, wording
from hitl.sandbox.box import bounds_of

_PROBE = """
echo > written || { echo "/work cannot be written to"; exit 1; }
if (echo > /written) 2>/dev/null; then echo "/ can be written to"; exit 1; fi
for shared; do
    [ -r "$shared" ] || { echo "its user cannot read $shared. Allow that with chmod"; exit 1; }
done
"""


def tried(boxes: set[Sandbox]) -> Findings:
    if boxes:
        alike = {bounds_of(box): box for box in boxes}
        yield from (_try(alike[bounds]) for bounds in sorted(alike, key=repr))
        return
    found = _try(Sandbox())
    verdict = "works" if found.status is Status.OK else f"would not work here. {found.message}"
    yield ok(f"The app makes none as it loads. The default one {verdict.removesuffix('.')}.")


def _try(box: Sandbox) -> Finding:
    runtime, limits = wording.runtime_of(bounds_of(box)), wording.limits_of(bounds_of(box))
    try:
        shared = map(str, bounds_of(box).read_only)
        done = box.run(["/bin/sh", "probe.sh", *shared], files={"probe.sh": _PROBE})
    except SandboxError as error:
        return fail(str(error))
    if done.exit_code:
        why = f"it ran out of {' and '.join(done.exceeded)}" if done.exceeded else done.stdout
        return fail(f"A trial in {runtime} failed: {why.strip() or done.stderr.strip()}.")
    return ok(f"{runtime} ran a program with {limits}.")
