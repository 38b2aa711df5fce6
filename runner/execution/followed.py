"""Wraps a coroutine of the agent's, so that Runner hears each time that it moves."""

import asyncio
import sys
from collections.abc import Awaitable, Coroutine, Generator
from typing import Any, Protocol, TypeVar

from runner.execution.signals import Stop
from runner.execution.strands import Strand, current_strand

T = TypeVar("T")


class Watcher(Protocol):
    def stir(self) -> None:
        """The coroutine has run up to its next `await`, or to its end."""

    def leave(self, task: "Followed[Any]", ending: BaseException) -> None:
        """The coroutine has ended. `ending` is a `StopIteration` if it returned."""


class Followed(Coroutine[Any, Any, T]):
    """A coroutine of the agent's, which tells its turnstile each time that it moves."""

    def __init__(self, work: Awaitable[T], strand: Strand, watcher: Watcher) -> None:
        self.strand = strand
        self.task: asyncio.Task[Any] | None = None
        self.told = False  # a stop signal has been thrown into the coroutine
        self.cut_short = False  # the turnstile has cancelled the task, because its place has halted
        self._work = work
        self._steps = work if isinstance(work, Coroutine) else work.__await__()
        self._watcher = watcher

    def send(self, value: Any) -> Any:
        return self._move(self._steps.send, value)

    def throw(self, error: Any, *more: Any) -> Any:
        self.told |= _is_signal(error)
        try:
            return self._move(self._steps.throw, error, *more)
        finally:
            del error  # its traceback has this frame

    def close(self) -> None:
        self._steps.close()

    def __await__(self) -> Generator[Any, None, T]:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)  # asyncio and anyio look at a task's frame and name

    def _move(self, step: Any, *arguments: Any) -> Any:
        if current_strand.get() is not self.strand:
            current_strand.set(self.strand)
        self.strand.place.attempt.moves += 1
        self.strand.outside_error = sys.exception()
        try:
            return step(*arguments)
        except BaseException as ending:
            if self.task and _is_signal(ending):  # the attempt has the signal, so asyncio need not warn of it
                self.task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self.task = None  # or the two would keep each other, and the task's result, alive
            self._watcher.leave(self, ending)
            raise
        finally:
            del arguments  # they may be the error whose traceback has this frame
            self._watcher.stir()


def _is_signal(error: object) -> bool:
    return isinstance(error, Stop) or (isinstance(error, BaseExceptionGroup) and error.subgroup(Stop) is not None)
