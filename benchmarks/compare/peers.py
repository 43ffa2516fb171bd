"""The peers' own environment, which also draws the chart."""

from pathlib import Path

from benchmarks import separate_environment

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
VERSIONS = dict(line.split()[0].split("==") for line in _REQUIREMENTS.read_text().splitlines())


def python():
    return separate_environment.python("peers", _REQUIREMENTS)
