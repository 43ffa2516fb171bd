import sys
import traceback
from contextlib import chdir
from importlib import import_module
from pathlib import Path

from hitl.app.app import App
from hitl.errors import ConfigError, HitlError
from hitl.logs import preserve_logging


def load_app(spec: str | None) -> App:
    """Imports `module:attribute` from the working directory. With no spec there are no agents.

    If the module changes directory or configures logging, that holds for its tools only.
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
            its_directory = Path.cwd()
    except HitlError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module_name:
            raise ConfigError(
                f"HITL_APP is {spec!r}, but there is no module {module_name!r} in {Path.cwd()}."
            ) from None
        raise ConfigError(f"HITL_APP: importing {module_name} failed.\n{_trace(error)}") from None
    if not isinstance(app, App):
        raise ConfigError(f"HITL_APP is {spec!r}, but {attribute!r} there is not a hitl.App.")
    if its_directory != Path.cwd():
        app.run_tools_in(its_directory)
    return app


def _trace(error: Exception) -> str:
    """The traceback from the user's own first frame."""
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [
        frame
        for frame in trace.stack
        if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return "".join(trace.format()).rstrip()
