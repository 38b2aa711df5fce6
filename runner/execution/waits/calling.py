"""Turns a `Wait` into a call that an agent can make, plain or async. A replay keeps its order among other tasks."""

from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, NoReturn

from runner.execution.event_loop import on_event_loop
from runner.execution.in_flight import in_turn, run_blocking, run_shielded
from runner.execution.mode import Mode
from runner.execution.modes import AWAITING, BLOCKING
from runner.execution.place import Place
from runner.execution.signals import LookAgain
from runner.execution.slots import Slot
from runner.execution.unawaited import must_be_awaited, warn_unawaited
from runner.execution.waits.wait import AGAIN, Wait


def wait_for(place: Place, what: str, slot: Slot, make: Callable[[str], Wait]) -> Any:
    """What the wait ends with, or in async code an awaitable of that. `make` gets the id that `slot` finds."""
    wait: Wait | None = None

    async def find(mode: Mode) -> tuple[Wait, Any]:
        nonlocal wait
        place.check()
        wait = wait or make(await slot.find(mode))
        slot.note()
        return wait, await in_turn(place, mode, wait.turn, wait.end(mode))

    def block() -> Any:
        while (value := _handed_over(run_blocking(place, find(BLOCKING)))) is AGAIN:
            pass
        return value

    async def await_outcome() -> Any:
        while True:
            with suppress(LookAgain):
                if (value := _handed_over(await run_shielded(place, find(AWAITING)))) is not AGAIN:
                    return value

    def wait_anyway() -> None:
        """Nothing after a forgotten await may go ahead before the wait is over."""
        warn_unawaited(place, what, what.removesuffix("()"))
        block()

    return _Awaitable(must_be_awaited(place, what, await_outcome, wait_anyway), what) if on_event_loop() else block()


def _handed_over(ended: tuple[Wait, Any]) -> Any:
    wait, found = ended
    return wait.hand_over(found)


class _Awaitable(Coroutine[Any, Any, Any]):
    """Wraps a coroutine so that testing its truth raises. Otherwise `if ask("Pay?", bool)` would always pay."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], what: str) -> None:
        self.watched, self._what = coroutine, what

    def __bool__(self) -> NoReturn:
        raise TypeError(f"In async code, {self._what} must be awaited.")

    def __await__(self) -> Generator[Any, None, Any]:
        return self.watched.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.watched, name)

    def send(self, value: Any) -> Any:
        return self.watched.send(value)

    def throw(self, *error: Any) -> Any:
        if not self.watched.cr_suspended:  # type: ignore[attr-defined]
            self.close()  # cancelled before it began: closing it keeps it from being reported as never awaited
            raise error[0]
        return self.watched.throw(*error)

    def close(self) -> None:
        self.watched.close()
