"""Notices an awaitable of Runner's that the agent drops, since its work would silently not be done."""

import inspect
import sys
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from runner.execution.attempt import Attempt
from runner.execution.place import Place
from runner.execution.signals import Failing
from runner.execution.warnings import warn

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Unawaited(dict[int, "_Watch"]):
    """An attempt's coroutines that nothing has begun to await, by id."""


class _Dropping(list[Place]):
    """The places of an attempt that have dropped a coroutine."""


class _Watch:
    """Watches one coroutine until it is awaited, closed or dropped."""

    def __init__(self, coroutine: object, place: Place, what: str, instead: Callable[[], object] | None) -> None:
        self.place = place
        self._what, self._instead = what, instead
        self._id, self._unawaited = id(coroutine), place.attempt.parts[Unawaited]
        self._reference: object = weakref.ref(coroutine, self._dropped)
        self._unawaited[self._id] = self

    def act(self) -> None:
        if self._instead is None:
            raise self.place.attempt.halt(Failing(TypeError(not_awaited(self._what)), self.place.lineage))
        self._instead()

    def end(self) -> bool:
        """False if it had ended already."""
        self._reference = None
        return self._unawaited.get(self._id) is self and self._unawaited.pop(self._id, None) is self

    def _dropped(self, _: object) -> None:
        if self.end():
            self.place.dropped.append(self.act)
            self.place.attempt.parts[_Dropping].append(self.place)


class _Unclosed:
    """Lives in the frame of a coroutine. If it goes before the coroutine does, that was closed on purpose."""

    watch: _Watch

    def __del__(self) -> None:
        self.watch.end()


def must_be_awaited(
    place: Place, what: str, start: Callable[[], Coroutine[Any, Any, T]], instead: Callable[[], object] | None = None
) -> Coroutine[Any, Any, T]:
    """If the coroutine is dropped, the place fails or does `instead`, at its next call or else at its end."""
    coroutine = _awaited(unclosed := _Unclosed(), start)
    coroutine.__qualname__ = coroutine.__name__ = what  # type: ignore[attr-defined]
    unclosed.watch = _Watch(coroutine, place, what, instead)
    return coroutine


async def _awaited(unclosed: _Unclosed, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    unclosed.watch.end()
    work = start()
    del unclosed, start  # the work may take long, in thousands of runs at a time
    return await work


def check_all_awaited(attempt: Attempt) -> None:
    """Called once the agent has returned."""
    for place in attempt.parts.get(_Dropping, ()):
        if not place.has_failed():
            place.check_dropped()
    for watch in list(attempt.parts.get(Unawaited, {}).values()):
        if not watch.place.has_failed():
            watch.act()


def has_unawaited(place: Place) -> bool:
    return any(watch.place is place for watch in list(place.attempt.parts[Unawaited].values()))


def warn_unawaited(place: Place, what: str, name: str) -> None:
    """The call has no journal entry, so it counts as older than any accepted divergence."""
    warn(place, not_awaited(what), place.note("call", name, "").but(started_at=1))


def not_awaited(what: str) -> str:
    return f"{what} was called in async code and never awaited. Await it, and make the function that calls it async."


def as_coroutine_function(fn: F) -> F:
    """Have a plain function that returns a coroutine pass for an `async def`, which runs no code when it is called."""
    if sys.version_info >= (3, 12):
        return inspect.markcoroutinefunction(fn)
    fn.__code__ = fn.__code__.replace(co_flags=fn.__code__.co_flags | inspect.CO_COROUTINE)
    return fn
