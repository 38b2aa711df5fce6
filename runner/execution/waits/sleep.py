"""The wait for `sleep()` to end, which has only a deadline.

Suspending and replaying a run costs more than a short sleep does, so for a short sleep the run stays on its worker: it
sleeps *in place*. The deadline is stored with the next write, and the attempt's timeout starts anew. The run still
suspends if the agent could tell the difference, if the worker drains, or once the run has held its slot for a while.
"""

from persistence.model.records import to_microseconds
from runner.execution.caller import turnstile_here
from runner.execution.event_loop import on_event_loop
from runner.execution.mode import Mode
from runner.execution.modes import BLOCKING
from runner.execution.place import Place
from runner.execution.turnstile import turnstiles_around
from runner.execution.waits.suspension import note_of
from runner.execution.waits.wait import Wait

SHORT_SECONDS = 1.0
LONGEST_STAY_SECONDS = 10.0  # from an attempt's first sleep in place; after that, other runs get their turn


class Sleep(Wait):
    kind = "sleep"

    def __init__(self, place: Place, id: str, seconds: float) -> None:
        super().__init__(place, id, "sleep", {}, seconds)
        self._seconds = seconds
        self._deadline = self.request.deadline or 0

    async def end(self, mode: Mode) -> None:
        if self._seconds and not (self.overdue or await self._slept_in_place(mode)):
            await self.suspend(mode)
        self.turn.at = self._deadline

    async def _slept_in_place(self, mode: Mode) -> bool:
        attempt = self.place.attempt
        if not attempt.sleeps_in_place or self._seconds >= SHORT_SECONDS or (self.note and self.note.state == "open"):
            return False
        if self.note and self._left() <= 0:  # an earlier try of this instance or branch has slept it
            return True
        if self._must_leave() or not (self._is_alone(mode) and self._has_time_to_stay()):
            return False

        await self.begin(mode)
        self.journal.change(note_of(self.request, "closed"))
        attempt.restart_timeout(after=max(0, self._left()))
        while (left := self._left()) > 0:
            if self._must_leave():
                return False
            await mode.until(self._must_leave, left)
        self.place.check()
        return True

    def _left(self) -> float:
        return (self._deadline - self.place.attempt.now()) / 1e6

    def _must_leave(self) -> bool:
        """Whether to suspend after all: the run has another wait, the worker drains, or this place has stopped."""
        attempt = self.place.attempt
        return attempt.has_waits or attempt.draining or attempt.closed or self.place.halted

    def _is_alone(self, mode: Mode) -> bool:
        """A task or a timer beside the sleep could race it or cancel it, in ways that it could not in a suspension."""
        if on_event_loop() and (mode is BLOCKING or turnstile_here(self.place) is None):
            return False  # it would block the loop, or this is a loop whose tasks Runner cannot see
        return all(turnstile.has_one_task_only() for turnstile in turnstiles_around(self.place))

    def _has_time_to_stay(self) -> bool:
        attempt = self.place.attempt
        attempt.first_slept_at = attempt.first_slept_at or attempt.now()
        return self._deadline - attempt.first_slept_at <= to_microseconds(LONGEST_STAY_SECONDS)
