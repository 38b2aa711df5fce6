"""The two modes: `BLOCKING` for plain code on a thread, and `AWAITING` for async code on an event loop."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from persistence.redis.bridge import call_async
from runner.execution.borrowed_threads import then_tidy
from runner.execution.callables import is_async_object
from runner.execution.event_loop import raiser, wait_on_loop
from runner.execution.forks import EndingForks
from runner.execution.mode import Mode
from runner.execution.ordered_loop import follow
from runner.execution.strands import current_strand

T = TypeVar("T")


class Blocking(Mode):
    """Blocks the calling thread, so a coroutine that awaits only this never suspends."""

    async def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with EndingForks():
            result = fn(*args, **kwargs)
        return wait_on_loop(result) if inspect.isawaitable(result) else result

    async def store(self, operation: Callable[[], T]) -> T:
        return operation()

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    async def side_by_side(self, count: int, lane: Callable[[], Coroutine[Any, Any, None]]) -> None:
        others = [_start_thread(lambda: drive(lane())) for _ in range(count - 1)]
        await lane()
        for thread in others:
            thread.join()


class Awaiting(Mode):
    """Never blocks the event loop: the task waits for Redis, and users' plain functions get a thread."""

    async def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        plain = not (inspect.iscoroutinefunction(fn) or is_async_object(fn))
        with EndingForks():
            result = await _in_thread(lambda: fn(*args, **kwargs)) if plain else fn(*args, **kwargs)
            return await follow(result, current_strand.get()) if inspect.isawaitable(result) else result

    async def store(self, operation: Callable[[], T]) -> T:
        """A cancellation is raised once the operation is over, so the caller knows that it was made."""
        return await call_async(operation)

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def side_by_side(self, count: int, lane: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await asyncio.gather(*(lane() for _ in range(count)))


BLOCKING: Mode = Blocking()
AWAITING: Mode = Awaiting()


def _capture(fn: Callable[[], T]) -> Callable[[], T]:
    """Call `fn`. What this returns gives its result, or raises its error, in another thread."""
    try:
        result = fn()
    except BaseException as error:
        return raiser(error)
    return lambda: result


def _start_thread(work: Callable[[], object]) -> threading.Thread:
    work = then_tidy(work)
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], name="runner-lane", daemon=True)
    thread.start()
    return thread


async def _in_thread(fn: Callable[[], T]) -> T:
    # Not asyncio.to_thread, whose few threads all runs would share.
    ended = Future[Callable[[], T]]()
    ended.set_running_or_notify_cancel()
    _start_thread(lambda: ended.set_result(_capture(fn)))
    return (await asyncio.wrap_future(ended))()


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine in the blocking mode to its end."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    except RuntimeError as error:
        if str(error) == "coroutine raised StopIteration" and error.__cause__:
            raise error.__cause__ from None  # the step's own, which a plain caller must be able to catch
        raise
    raise AssertionError("a blocking step awaited the event loop")
