"""Runs the same work on hitl, its peers and the bare limit, and writes a table and a chart."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from pkgutil import resolve_name

from rich.console import Console
from rich.markdown import Markdown

from benchmarks.compare import peers, report, targets
from benchmarks.compare.measuring import Plan, measure
from benchmarks.compare.stage import ROOT, stage_on
from hitl.embedded.servers import run_postgres

CONTENDERS = {
    "hitl": "Hitl",
    "langgraph": "LangGraph",
    "dbos": "Dbos",
    "temporal": "Temporal",
    "bare": "Bare",
}


def at_least(least):
    def number(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return int(text)

    return number


def parse_options():
    parser = argparse.ArgumentParser(
        "scripts/compare",
        description=__doc__,
        epilog="It exits with 1 if a target, other than an aim, is missed.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    option = parser.add_argument
    option(
        "--paused", type=at_least(1), default=targets.PAUSED, help="workflows that wait throughout"
    )
    option("--samples", type=at_least(2), default=300, help="resumes timed in each repeat")
    option("--burst", type=at_least(2), default=500, help="decisions in each burst")
    option("--repeats", type=at_least(1), default=3, help="of the resumes and the bursts")
    option("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="whom to run")
    option("--out", type=Path, default=ROOT / "build/compare", metavar="DIR", help="for results")
    options = parser.parse_args()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write to {options.out}: {error.strerror}")
    return options


def progress_of(name, began):
    """Plain lines: an animation would take its share of the cores."""

    def show(step, done=None, total=None):
        minutes, seconds = divmod(int(time.monotonic() - began), 60)
        share = f" ({done:,} of {total:,} done)" if total else ""
        print(f"{minutes:2}:{seconds:02} {name}: {step}{share}", file=sys.stderr)

    return show


def main():
    options = parse_options()
    plan = Plan(options.paused, options.samples, options.burst, options.repeats)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its servers end too.
    python = peers.python()
    began = time.monotonic()
    run = {
        "date": datetime.now(UTC).date().isoformat(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "plan": asdict(plan) | {"walks": plan.walks, "idle_seconds": plan.idle_seconds},
        "contenders": {},
    }
    with run_postgres(durable=True) as server:
        for name in dict.fromkeys(options.only):
            show = progress_of(name, began)
            show("starting")
            with stage_on(server, name) as stage:
                ((run["postgresql"],),) = stage.sql("SHOW server_version")
                kind = resolve_name(f"{__package__}.contenders.{name}:{CONTENDERS[name]}")
                contender = kind(stage)
                run["contenders"][name] = {
                    "title": contender.title,
                    "setup": contender.setup,
                    "figures": measure(contender, plan, server.pid, show),
                }
            # After each, so that a later failure loses nothing.
            run["targets"] = targets.judge(run)
            (options.out / "compare.json").write_text(json.dumps(run, indent=2) + "\n")
            (options.out / "compare.md").write_text(report.markdown(run))

    Console().print(Markdown(report.summary(run)))
    files = (options.out.absolute() / f"compare.{kind}" for kind in ("json", "svg"))
    subprocess.run([python, "-m", f"{__package__}.chart", *files], cwd=ROOT, check=True)
    print(f"The table, its method and the chart are in {options.out}.")
    return int(targets.any_missed(run["targets"]))


if __name__ == "__main__":
    sys.exit(main())
