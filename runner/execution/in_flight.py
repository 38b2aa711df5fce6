"""Work that the executor waits for, even if the agent does not."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from runner.execution.event_loop import on_shared_loop
from runner.execution.modes import drive
from runner.execution.place import Place
from runner.execution.signals import Stop, Suspended

T = TypeVar("T")

Interrupt = Callable[[asyncio.Task[Any], asyncio.CancelledError], object]
_Held = dict[asyncio.Task[Any], Interrupt]

# For each piece of shielded work around the caller, itself and what is in flight inside it, at any depth.
_enclosing = contextvars.ContextVar[tuple[_Held, ...]]("runner_enclosing", default=())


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
    held: _Held = {}
    holders = (*_enclosing.get(), held)

    def ended(task: asyncio.Task[Any]) -> None:
        for holder in holders:
            holder.pop(task, None)
        place.in_flight.discard(task)
        attempt.tasks.discard(task)
        attempt.step_tasks.discard(task)
        attempt.work_ended()
        if not task.cancelled():
            task.exception()  # it has stuck to the attempt if it matters; asyncio need not warn of it

    attempt.work_began()
    context = contextvars.copy_context()
    context.run(_enclosing.set, holders)
    task = asyncio.create_task(work, context=context)
    place.in_flight.add(task)
    attempt.tasks.add(task)
    if interrupt:
        attempt.step_tasks.add(task)
    for holder in holders:
        holder[task] = interrupt or (lambda task, _: task.cancel())
    task.add_done_callback(ended)
    try:
        return await asyncio.shield(task)
    except Stop as signal:
        # The signal would end an asyncio.run() of the agent's own, which cancels every task, shielded or not.
        if not on_shared_loop():
            steps = [one for one in attempt.step_tasks.copy() if one.get_loop() is task.get_loop()]
            if steps:
                await asyncio.wait(steps)
        if isinstance(signal, Suspended):
            raise place.suspend_caller() from None
        raise
    except asyncio.CancelledError as cancelled:
        if place.halted:
            raise
        # Every step hears of it before the agent does, since one may be a write that is now in doubt.
        for one, tell in held.copy().items():
            if one.get_loop() is task.get_loop() and not (one.done() or one.cancelling()):
                tell(one, cancelled)
        if not interrupt:
            await asyncio.wait([task])
        raise
