"""`saga`: a block whose writes are undone if it fails."""

from collections.abc import Iterator
from types import TracebackType

from runner.execution.caller import require_place
from runner.execution.event_loop import on_event_loop
from runner.execution.in_flight import run_blocking, run_shielded, run_steadfast
from runner.execution.modes import AWAITING, BLOCKING
from runner.execution.saga import Saga, current_saga
from runner.execution.scoped import scoped
from runner.execution.slots import Slot
from runner.execution.undoing import must_store_end, must_unwind, note_end, store_end, unwind


class saga:
    """If an `Exception` leaves the block, run the `undo=` of each write that finished in it, newest first.

    Use it with `with`, or in async code with `async with`. The error then goes on. Sagas nest.
    """

    def __enter__(self) -> None:
        self._enter(blocks_loop=on_event_loop())

    async def __aenter__(self) -> None:
        self._enter(blocks_loop=False)

    def __exit__(self, cls: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if (this := self._leave(error)) and this.failing:
            with _still_open(this):
                run_blocking(this.place, unwind(this, BLOCKING, error))
        elif this and must_store_end(this):
            run_blocking(this.place, store_end(this, BLOCKING))

    async def __aexit__(self, cls: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if (this := self._leave(error)) and this.failing:
            with _still_open(this):
                await run_steadfast(this.place, this.id, unwind(this, AWAITING, error))
        elif this and must_store_end(this):
            await run_shielded(this.place, store_end(this, AWAITING))

    def _enter(self, *, blocks_loop: bool) -> None:
        place = require_place("saga()")
        place.check()  # a place that has ended no longer tells its tasks apart, so the saga would get another's slot
        slot = Slot(place, "saga()", ("saga",), by_task=True)
        slot.find_now()
        slot.note()
        current_saga.set(Saga(self, place, slot.id, remade=slot.remade, blocks_loop=blocks_loop))
        place.open_sagas += 1

    def _leave(self, error: BaseException | None) -> Saga | None:
        this = current_saga.get()
        if this is None or this.block is not self:
            if isinstance(error, GeneratorExit):  # a task that was left behind is collected, in whatever thread
                return None
            raise RuntimeError("A saga must end in the task or thread in which it began.")
        current_saga.set(this.outer)
        this.halted = this.place.halted  # a failure beside it does not halt an open saga
        note_end(this, error)
        this.place.open_sagas -= 1
        # `failing` is set first: the block's other tasks would take a saga that is only `left` for one that ended well.
        this.failing = must_unwind(this, error)
        this.left = True
        return this


@scoped
def _still_open(this: Saga) -> Iterator[None]:
    """Count the saga as open while it unwinds, or a sibling's failure would stop the replay of the writes to undo."""
    this.place.open_sagas += 1
    try:
        yield
    finally:
        this.place.open_sagas -= 1
