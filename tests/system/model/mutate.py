"""Shows that the tests can fail. The checkout itself is never changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import click

from tests.system.model.guards import GUARDS

ROOT = Path(__file__).parents[3]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(GUARDS))
def main(names):
    """Remove each guard in turn, and fail if its tests stay green."""
    guards = {name: GUARDS[name] for name in names or GUARDS}
    survivors = []
    with TemporaryDirectory(prefix="hitl-mutate-") as folder:
        intact = copy(ROOT, Path(folder, "intact"))
        click.echo("With every guard in place:")
        if red_tests(intact, sorted({path for each in guards.values() for path in each.tests})):
            raise click.ClickException("These fail already, so their failing would show nothing.")
        for name, guard in guards.items():
            click.echo(f"Without {name}:")
            mutant = copy(intact, Path(folder, name))
            for path, text in guard.removed_from(intact).items():
                (mutant / path).write_text(text, encoding="utf-8")
            if not red_tests(mutant, guard.tests):
                survivors.append(name)
    if survivors:
        raise click.ClickException(f"No test missed: {', '.join(survivors)}.")
    click.echo("Every removal was caught.")


def copy(source, target):
    for folder in ("hitl", "tests"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source / folder, target / folder, ignore=ignore)
    shutil.copy(source / "pyproject.toml", target)
    return target


def python(root, *arguments):
    """PYTHONPATH comes before the editable install, which leads to the checkout."""
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=root,
        env=os.environ | {"PYTHONPATH": str(root)},
        capture_output=True,
        text=True,
    )


def red_tests(root, tests):
    imported = python(root, "-c", "import hitl; print(hitl.__file__)").stdout.strip()
    if not Path(imported).resolve().is_relative_to(root.resolve()):
        raise click.ClickException(f"The tests would import {imported!r}, not the copy.")
    report = root / "report.xml"
    done = python(root, "-m", "pytest", "--tb=line", f"--junitxml={report}", *tests)
    # An error in collection or set-up is not a test that has noticed something.
    if done.returncode not in (0, 1) or ElementTree.parse(report).find(".//error") is not None:
        raise click.ClickException(f"The tests did not run.\n{done.stdout}{done.stderr}")
    cases = ElementTree.parse(report).findall(".//testcase")
    red = [case for case in cases if case.find("failure") is not None]
    for case in red:
        click.echo(f"  {case.get('classname')}::{case.get('name')}")
    click.echo(f"  {len(red)} of {len(cases)} tests are red.")
    return red


if __name__ == "__main__":
    main(prog_name="scripts/mutate")
