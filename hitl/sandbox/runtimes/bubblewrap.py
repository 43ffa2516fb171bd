"""Linux namespaces, with no daemon."""

from hitl.sandbox.bounds import MB, NOBODY, WORK, Bounds
from hitl.sandbox.cgroups import Cgroup
from hitl.sandbox.entry import ENVIRONMENT
from hitl.sandbox.janitor import Janitor, program, unprivileged
from hitl.sandbox.runtimes import system
from hitl.sandbox.runtimes.launch import Launch, Mounts

_REMEDY = (
    "It needs bubblewrap 0.8 or later, and unprivileged user namespaces: allow them in sysctl, "
    "AppArmor or the container's seccomp profile. Under root, `read_only` must be readable by "
    "the user nobody."
)


def prepare(bounds: Bounds, command: list[str], mounts: Mounts, janitor: Janitor) -> Launch:
    options: list[object] = [
        *("--unshare-all", "--unshare-user", "--disable-userns", "--as-pid-1"),
        *("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"),
        *("--uid", NOBODY, "--gid", NOBODY, "--hostname", "sandbox"),
    ]
    for name, value in ENVIRONMENT.items():
        options += ["--setenv", name, value]
    for link, target in system.links().items():
        options += ["--symlink", target, link]
    for inside, outside in {**system.mounts(), **mounts}.items():
        options += ["--ro-bind", outside, inside]
    options += ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev"]
    options += ["--size", bounds.disk_mb * MB, "--tmpfs", WORK, "--chdir", WORK]
    options += ["--remount-ro", "/"]
    bwrap = [*unprivileged(), program("bwrap", "bubblewrap"), *map(str, options)]
    tasks = bounds.processes + 1  # One is bwrap itself.
    cgroup = Cgroup(janitor, "box", bounds.cpus, bounds.memory_mb, tasks)
    return Launch([*cgroup.entering(), *bwrap, "--", *command], cgroup.exceeded, _REMEDY)
