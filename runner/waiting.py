"""`ask` and `sleep`, which free the run's thread until there is something to go on with."""

from collections.abc import Generator
from typing import Any, NoReturn

from runner.durations import Duration, to_seconds
from runner.execution.event_loop import on_event_loop
from runner.execution.in_flight import run_blocking, run_shielded
from runner.execution.modes import AWAITING, BLOCKING
from runner.execution.place import Place, require_place
from runner.execution.waits import Question, Sleep, Wait


def ask(question: str, type: Any = str) -> Any:
    """Put a question to a person, and return the answer as `type`. In async code, await it."""
    place = require_place("ask()")
    wait = Question(place, question, type)
    answered, value = wait.reply()
    return _deliver(place, None if answered else wait, value)


def sleep(seconds: Duration) -> Any:
    """Go on after this long, on any worker. In async code, await it."""
    place, seconds = require_place("sleep()"), to_seconds(seconds, "The time to sleep")
    wait = Sleep(place, seconds)
    return _deliver(place, None if wait.overdue or not seconds else wait)


def _deliver(place: Place, pending: Wait | None, value: Any = None) -> Any:
    # Opened here and not when it is awaited, so that a forgotten await cannot skip the wait.
    if pending:
        pending.open()
    else:
        place.check()
    if on_event_loop():
        return _Awaitable(place, pending, value)
    return run_blocking(place, pending.suspend(BLOCKING)) if pending else value


class _Awaitable:
    def __init__(self, place: Place, pending: Wait | None, value: Any) -> None:
        self._place, self._pending, self._value = place, pending, value

    def __await__(self) -> Generator[Any, None, Any]:
        if self._pending:
            yield from run_shielded(self._place, self._pending.suspend(AWAITING)).__await__()
        return self._value

    def __bool__(self) -> NoReturn:
        raise TypeError("In async code, ask() must be awaited.")  # or `if ask("Pay?", bool)` would always pay
