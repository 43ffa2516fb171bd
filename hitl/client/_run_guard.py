"""Stops a decorator beneath `@gated`, such as a retry, from running the function twice."""

import copy
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CellType, FunctionType, MethodType
from typing import Any, cast

from hitl.errors import DefinitionError, NotExecuted


class _SecondRun(BaseException):
    """Raised on a second run. It is no `Exception`, so that a retry loop does not catch it."""


class RunGuard:
    """Lets the function of one claimed call start only once."""

    def __init__(self) -> None:
        self._started = threading.Lock()
        self._error: BaseException | None = None
        self._copies: list[tuple[object, object, dict[str, Any]]] = []

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Copies a decorated function so that its decorators can run its body only once."""
        return self._copy_with_guard(function) or function

    @contextmanager
    def active(self) -> Iterator[None]:
        """Wraps the tool's run. If a decorator tries a second run, raises the first run's error.

        If the first run raised nothing, it raises `DefinitionError` instead.
        """
        try:
            yield
        except _SecondRun:
            raise self._error or DefinitionError(
                "A decorator under @gated called the function a second time, and one approval "
                "is for one run. Put that decorator above @gated."
            ) from (self._error and self._error.__cause__)
        finally:
            # A decorator such as a circuit breaker must keep the state that this run changed.
            for original, clone, before in self._copies:
                changes = {k: v for k, v in vars(clone).items() if before.get(k, ...) is not v}
                vars(original).update(changes)

    def _copy_with_guard(self, wrapper: Any) -> Callable[..., Any] | None:
        """Copies `wrapper` so that what it wraps can run only once. None if it wraps nothing."""
        if isinstance(wrapper, functools.partial) and not hasattr(wrapper, "__wrapped__"):
            function = self._copy_with_guard(wrapper.func)
            return function and functools.partial(function, *wrapper.args, **wrapper.keywords)
        if isinstance(wrapper, MethodType):
            function = self._copy_with_guard(wrapper.__func__)
            return function and MethodType(function, wrapper.__self__)
        if isinstance(wrapper, staticmethod):
            return self._copy_with_guard(wrapper.__func__)
        inner = getattr(wrapper, "__wrapped__", None) or _find_unmarked_inner(wrapper)
        if inner is None:
            return None
        guard = self._copy_with_guard(inner) or self._guard(inner)
        copier = _copy_function if isinstance(wrapper, FunctionType) else self._copy_object
        if copied := copier(wrapper, inner, guard):
            return copied
        raise DefinitionError(
            "a decorator under @gated cannot be kept from running it twice on one approval. "
            "Put that decorator above @gated"
        )

    def _copy_object(self, wrapper: Any, inner: object, guard: object) -> Callable[..., Any] | None:
        """Copies a decorator that is an object with the inner function in an attribute."""
        if not inspect.isfunction(type(wrapper).__call__):  # Compiled code keeps its own reference.
            return None
        names = [name for name, each in getattr(wrapper, "__dict__", {}).items() if each is inner]
        with suppress(TypeError, NotImplementedError):  # It cannot be copied.
            if names and (clone := copy.copy(wrapper)) is not wrapper:
                vars(clone).update(dict.fromkeys(names, guard))
                self._copies.append((wrapper, clone, dict(vars(clone))))
                return cast(Callable[..., Any], clone)
        return None

    def _guard(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def sync_guard(*args: Any, **kwargs: Any) -> Any:
            with self._single_run():
                return function(*args, **kwargs)

        async def async_guard(*args: Any, **kwargs: Any) -> Any:
            with self._single_run():
                return await function(*args, **kwargs)

        guard = async_guard if inspect.iscoroutinefunction(function) else sync_guard
        return functools.update_wrapper(guard, function)

    @contextmanager
    def _single_run(self) -> Iterator[None]:
        if not self._started.acquire(blocking=False):
            raise _SecondRun
        try:
            yield
        except NotExecuted:
            self._started.release()  # Nothing happened, so another try is still the first run.
            raise
        except Exception as error:
            self._error = error
            raise


def _copy_function(wrapper: Any, inner: object, guard: object) -> Callable[..., Any] | None:
    """Copies a decorator that is a function with the inner function in its closure."""
    cells = wrapper.__closure__ or ()
    if not any(_cell_value(cell) is inner for cell in cells):
        return None
    closure = tuple(CellType(guard) if _cell_value(cell) is inner else cell for cell in cells)
    clone = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, closure)
    clone.__kwdefaults__ = wrapper.__kwdefaults__
    return functools.update_wrapper(clone, wrapper)


def _find_unmarked_inner(wrapper: object) -> Callable[..., Any] | None:
    """Returns the function that `wrapper` wraps without `functools.wraps`, or None.

    It looks in the closure of `wrapper`. A function there counts if it has the wrapper's name.
    It also counts if it is the only one there and the wrapper takes `*args, **kwargs`.
    """
    if not isinstance(wrapper, FunctionType):
        return None
    functions = filter(inspect.isfunction, map(_cell_value, wrapper.__closure__ or ()))
    # Another gated function needs no guard, since it asks the gate each time.
    held = [each for each in functions if each is not wrapper and not hasattr(each, "resume")]
    variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    if len(held) == 1 and wrapper.__code__.co_flags & variadic == variadic:
        return held[0]
    return next((each for each in held if each.__name__ == wrapper.__name__), None)


def _cell_value(cell: CellType) -> object:
    with suppress(ValueError):  # The variable has no value yet.
        return cell.cell_contents
    return None
