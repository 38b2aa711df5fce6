"""An app's hooks: the context managers around a worker process (`lifespans`) and around an attempt (`arounds`)."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from types import TracebackType
from typing import Any, Self

from runner.execution.event_loop import raiser, shared_loop
from runner.execution.scoped import scoped

ErrorDetails = tuple[type[BaseException] | None, BaseException | None, TracebackType | None]

NO_ERROR: ErrorDetails = (None, None, None)


class Hook:
    """A generator function or a context manager factory, plain or async. It is given what `arguments` return."""

    def __init__(self, fn: Callable[..., Any], arguments: tuple[Callable[[], object], ...] = ()) -> None:
        self.name: str = getattr(fn, "__name__", type(fn).__name__)
        self._fn = fn
        self._arguments = arguments

    def checked(self, decorator: str, takes: str) -> Self:
        """Raise `TypeError` if the function cannot be a hook."""
        is_manager = isinstance(self._fn, AbstractContextManager | AbstractAsyncContextManager)
        if is_manager or not callable(self._fn) or inspect.iscoroutinefunction(self._fn):
            raise TypeError(f"{decorator} takes a function that yields once, or one that returns a context manager.")
        with suppress(ValueError):  # some built-in functions have no signature
            signature = inspect.signature(self._fn, follow_wrapped=_is_made_by_contextlib(self._fn))
            try:
                signature.bind(*self._arguments)
            except TypeError:
                raise TypeError(f"{decorator} calls {self.name} with {takes}, which it does not accept.") from None
        return self

    def open(self) -> AbstractContextManager[object] | AbstractAsyncContextManager[object]:
        """A new context manager, which is not entered yet."""
        made = self._fn(*(argument() for argument in self._arguments))
        if inspect.isgenerator(made):
            return contextmanager(lambda: made)()
        if inspect.isasyncgen(made):
            return asynccontextmanager(lambda: made)()
        if not isinstance(made, AbstractContextManager | AbstractAsyncContextManager):
            raise TypeError(f"The hook {self.name} must yield once, or return a context manager.")
        return made


def _is_made_by_contextlib(fn: object) -> bool:
    """Any other decorator may supply arguments of its own, so the signature under it says nothing."""
    return getattr(fn, "__globals__", {}).get("__name__") == "contextlib"


class HeldOnLoop:
    """Lets a thread use an async context manager, which one task of the shared event loop enters and exits.

    One task does both, since task groups and context variables' tokens cannot change hands. The thread sees the context
    variables that the manager sets.
    """

    def __init__(self, manager: AbstractAsyncContextManager[object], busy: set[asyncio.Task[Any]]) -> None:
        """The task is in `busy` while it runs the manager's code, so that a timeout can cancel it."""
        self._manager = manager
        self._busy = busy
        self._entered = Future[contextvars.Context]()
        self._leaving = Future[ErrorDetails]()

    def __enter__(self) -> None:
        before = contextvars.copy_context()
        self._held = asyncio.run_coroutine_threadsafe(self._hold(), shared_loop())
        either: list[Future[Any]] = [self._entered, self._held]
        wait(either, return_when=FIRST_COMPLETED)
        if not self._entered.done():
            self._held.result()()
        changed = self._entered.result().items()
        self._tokens = [one.set(value) for one, value in changed if one not in before or before[one] is not value]

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        for token in self._tokens:
            token.var.reset(token)
        self._leaving.set_result((kind, error, at))
        self._held.result()()

    async def _hold(self) -> Callable[[], None]:
        """What this returns raises the manager's error, if it had one. A future would replace some with copies."""
        try:
            with cancellable_through(self._busy):
                await self._manager.__aenter__()
            self._entered.set_result(contextvars.copy_context())
            leaving = asyncio.wrap_future(self._leaving)
            while not leaving.done():
                with suppress(asyncio.CancelledError):  # the thread cannot be interrupted, so it keeps its manager
                    await asyncio.shield(leaving)
            with cancellable_through(self._busy):
                await self._manager.__aexit__(*leaving.result())
        except BaseException as error:
            return raiser(error)
        return lambda: None


@scoped
def cancellable_through(tasks: set[asyncio.Task[Any]]) -> Iterator[None]:
    """Keep the present task in `tasks` during the block."""
    task = asyncio.current_task()
    assert task is not None
    tasks.add(task)
    try:
        yield
    finally:
        tasks.discard(task)
