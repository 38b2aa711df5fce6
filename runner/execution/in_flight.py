"""Work that the executor waits for, even if the agent does not."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from runner.execution.modes import drive, on_shared_loop
from runner.execution.place import Place
from runner.execution.signals import Stop, Suspended

T = TypeVar("T")

Interrupt = Callable[[asyncio.Task[Any], asyncio.CancelledError], object]


def run_blocking(place: Place, work: Coroutine[Any, Any, T]) -> T:
    place.attempt.work_began()
    place.in_flight.add(work)
    try:
        return drive(work)
    except Suspended:
        raise place.suspend_caller() from None
    finally:
        place.in_flight.discard(work)
        place.attempt.work_ended()


async def run_shielded(place: Place, work: Coroutine[Any, Any, T], interrupt: Interrupt | None = None) -> T:
    """In a task of its own, which outlives a caller that is cancelled because a sibling raised a stop signal.

    A step passes `interrupt`, to hear of any other cancellation.
    """
    attempt = place.attempt

    def ended(task: asyncio.Task[Any]) -> None:
        place.in_flight.discard(task)
        attempt.tasks.discard(task)
        attempt.step_tasks.discard(task)
        attempt.work_ended()
        if not task.cancelled():
            task.exception()  # it has stuck to the attempt if it matters; asyncio need not warn of it

    attempt.work_began()
    task = asyncio.ensure_future(work)
    place.in_flight.add(task)
    attempt.tasks.add(task)
    if interrupt:
        attempt.step_tasks.add(task)
    task.add_done_callback(ended)
    try:
        return await asyncio.shield(task)
    except Stop as signal:
        # The signal would end an asyncio.run() of the agent's own, which cancels every task, shielded or not.
        if not on_shared_loop() and (
            steps := [one for one in attempt.step_tasks.copy() if one.get_loop() is task.get_loop()]
        ):
            await asyncio.wait(steps)
        if isinstance(signal, Suspended):
            raise place.suspend_caller() from None
        raise
    except asyncio.CancelledError as cancelled:
        if not place.halted:
            interrupt(task, cancelled) if interrupt else task.cancel()
        raise
