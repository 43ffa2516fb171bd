"""Imports the developer's `App` from the location that `HITL_APP` gives."""

import sys
import traceback
from contextlib import chdir
from importlib import import_module
from pathlib import Path

from hitl.app.app import App
from hitl.errors import ConfigError, HitlError
from hitl.logs import preserve_logging


def load_app(spec: str | None) -> App:
    """Imports the app at `module:attribute`, or returns an empty app if `spec` is not set.

    The module may be in the working directory. If importing it changes the directory or
    configures logging, those changes apply to the app's tools only.
    """
    if not spec:
        return App()
    module_name, _, attribute = spec.partition(":")
    if not module_name or not attribute or module_name.endswith(".py"):
        raise ConfigError(f"HITL_APP is {spec!r}. Write it as module:attribute, like agent:app.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        with preserve_logging(), chdir(Path.cwd()):
            app = getattr(import_module(module_name), attribute, None)
            app_directory = Path.cwd()
    except HitlError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module_name:
            raise ConfigError(
                f"HITL_APP is {spec!r}, but there is no module {module_name!r} in {Path.cwd()}."
            ) from None
        trace = _format_traceback(error)
        raise ConfigError(f"HITL_APP: importing {module_name} failed.\n{trace}") from None
    if not isinstance(app, App):
        raise ConfigError(f"HITL_APP is {spec!r}, but {attribute!r} there is not a hitl.App.")
    if app_directory != Path.cwd():
        app.set_working_directory(app_directory)
    return app


def _format_traceback(error: Exception) -> str:
    """Returns the error's traceback without the frames of this module and of importlib."""
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [
        frame
        for frame in trace.stack
        if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return "".join(trace.format()).rstrip()
