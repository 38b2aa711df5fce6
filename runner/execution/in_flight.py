"""Work that the executor waits for, even if the agent does not."""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from runner.execution.caller import entered, suspend_caller, turnstile_here
from runner.execution.divergence import catch_up
from runner.execution.mode import Mode
from runner.execution.modes import AWAITING, drive
from runner.execution.order import Turn
from runner.execution.ordered_loop import OrderedLoop
from runner.execution.place import Place
from runner.execution.saga import sagas_here, undoable_so_far
from runner.execution.signals import LookAgain, Stop, Suspended, TryAgain, Unwind
from runner.execution.strands import current_strand

T = TypeVar("T")

Interrupt = Callable[[asyncio.Task[Any], asyncio.CancelledError], object]
_Held = dict[asyncio.Task[Any], Interrupt]

# For each piece of shielded work around the caller, itself and what is in flight inside it, at any depth.
_enclosing = contextvars.ContextVar[tuple[_Held, ...]]("runner_enclosing", default=())
_under_a_step = contextvars.ContextVar("runner_under_a_step", default=False)  # as in its fallback


async def run_in(place: Place, mode: Mode, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the agent's code in a place of its own. A stop signal or a wait counts, whatever `fn` made of it."""
    try:
        with entered(place):
            result = await mode.call(fn, *args, **kwargs)
        place.check_dropped()
        return result
    except (Exception, TryAgain):
        # Calls that `fn` left in flight, as `gather` does, end before a retry or a fallback: one may fall into doubt.
        place.end(failed=True)
        await mode.until(lambda: place.attempt.stop or not place.busy, math.inf)
        raise
    finally:
        place.end()
        if place.attempt.stop:
            place.attempt.check()
        if place.waits:
            raise Suspended(place.waits)


def run_blocking(place: Place, work: Coroutine[Any, Any, T]) -> T:
    place.attempt.work_began()
    place.in_flight.add(work)
    reset = current_strand.set(None)
    try:
        return drive(work)
    except Suspended as signal:
        raise suspend_caller(place, signal.waits) from None
    finally:
        current_strand.reset(reset)
        place.in_flight.discard(work)
        place.attempt.work_ended()


async def run_shielded(
    place: Place, work: Coroutine[Any, Any, T], turn: Turn | None = None, interrupt: Interrupt | None = None
) -> T:
    """Run `work` in its own task, which outlives a caller that is cancelled because a sibling raised a stop signal.

    A step passes `interrupt`, to hear of any other cancellation.
    """
    held: _Held = {}
    task = _start(place, work, (*_enclosing.get(), held), interrupt)
    try:
        return await _outcome(place, task)
    except asyncio.CancelledError as cancelled:
        if place.halted or (task.done() and not interrupt):
            raise
        turnstile = turnstile_here(place)
        cause = turnstile and turnstile.last
        # Every step hears of the cancellation before the agent does, since one may be a write that is now in doubt.
        for one, tell in held.copy().items():
            if one.get_loop() is task.get_loop() and not (one.done() or one.cancelling()):
                tell(one, cancelled)
        if not interrupt:
            await asyncio.wait([task])
        if turnstile and cause and turn and place.attempt.journal.get(field := f"{turn.id}.error"):
            turnstile.order.rests_on(cause, field)
        raise


async def run_steadfast(place: Place, id: str, work: Coroutine[Any, Any, T]) -> T:
    """Like `run_shielded`, for work that no cancellation may cut short."""
    task = _start(place, in_turn(place, AWAITING, Turn("an undo", id, needs=[f"{id}.error"]), work), (), None)
    if isinstance(loop := task.get_loop(), OrderedLoop):
        loop.steadfast.add(task)
        task.add_done_callback(loop.steadfast.discard)
    try:
        return await _outcome(place, task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise


async def in_turn(place: Place, mode: Mode, turn: Turn, work: Awaitable[T]) -> T:
    """Keep the result or error of `work` until the place's other tasks let it through."""
    turnstile = turnstile_here(place) if mode is AWAITING else None
    if turnstile is None:
        return await work
    turnstile.begin(turn)
    try:
        result = await work
    except Exception as error:
        turn.needs += filter(None, [place.attempt.errors.field_behind(error), *undoable_so_far()])
        await turnstile.take_turn(turn)
        raise
    except Unwind as signal:
        if signal.place != place.id:  # a task of this place may still be on its way to the saga's own error
            await catch_up(place, mode, turn)
        raise
    else:
        turn.needs += undoable_so_far()
        await turnstile.take_turn(turn)
        return result
    finally:
        turnstile.end(turn)


def _start(
    place: Place, work: Coroutine[Any, Any, T], holders: tuple[_Held, ...], interrupt: Interrupt | None
) -> asyncio.Task[T]:
    attempt, turnstile = place.attempt, turnstile_here(place)

    def ended(task: asyncio.Task[Any]) -> None:
        for holder in holders:
            holder.pop(task, None)
        # Fetching the exception also keeps asyncio from warning of it. One that matters has stuck to the attempt.
        signal = None if task.cancelled() else task.exception()
        if isinstance(signal, Suspended) and (turnstile is None or place.waiting):
            place.waits.update(signal.waits)
        if strand:
            strand.calls -= 1
        place.in_flight.discard(task)
        attempt.tasks.discard(task)
        attempt.step_tasks.discard(task)
        attempt.work_ended()
        if turnstile:
            turnstile.stir()

    if strand := current_strand.get():
        strand.has_called = True
        strand.calls += 1
    attempt.work_began()
    context = contextvars.copy_context()
    context.run(_enclosing.set, holders)
    context.run(current_strand.set, None)
    if interrupt:
        context.run(_under_a_step.set, True)
    task = asyncio.create_task(work, context=context)
    place.in_flight.add(task)
    attempt.tasks.add(task)
    if interrupt:
        attempt.step_tasks.add(task)
    for holder in holders:
        holder[task] = interrupt or (lambda task, _: task.cancel())
    task.add_done_callback(ended, context=context)
    return task


async def _outcome(place: Place, task: asyncio.Task[T]) -> T:
    try:
        return await asyncio.shield(task)
    except Stop as stop:
        signal = stop
    if isinstance(signal, Suspended) and signal.waits and (turnstile := turnstile_here(place)):
        signal = await turnstile.park(signal.waits, sagas_here(), signal.mail_seen)
        if isinstance(signal, LookAgain):
            raise signal
    if _would_end_the_loop(place, task.get_loop(), signal):  # asyncio.run() then cancels every task, shielded or not
        steps = [one for one in place.attempt.step_tasks.copy() if one.get_loop() is task.get_loop()]
        if steps:
            await asyncio.wait(steps)
    if isinstance(signal, Suspended):
        raise place.signal() if place.stopped else suspend_caller(place, signal.waits)
    raise signal


def _would_end_the_loop(place: Place, loop: asyncio.AbstractEventLoop, signal: Stop) -> bool:
    is_agents_own = not isinstance(loop, OrderedLoop) or loop.owner is place
    return is_agents_own and not (_under_a_step.get() or isinstance(signal, Unwind))
