"""Serves the static files. Each URL holds a digest of the file, so browsers may cache it."""

import hashlib
from functools import cache
from pathlib import Path

from flask import Blueprint, Response, send_from_directory

_FOLDER = Path(__file__).with_name("static")
_A_YEAR = 365 * 24 * 3600

blueprint = Blueprint("assets", __name__)


@blueprint.get("/static/<name>")
def send(name: str) -> Response:
    return send_from_directory(_FOLDER, name, max_age=_A_YEAR)


@blueprint.app_template_global()
@cache
def asset(name: str) -> str:
    return f"/static/{name}?v={hashlib.sha256((_FOLDER / name).read_bytes()).hexdigest()[:10]}"
