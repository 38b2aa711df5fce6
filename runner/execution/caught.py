"""Errors that steps raised into the agent. What the agent did next may rest on them, so they replay too."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from persistence.entries import Change, Entry, Trail
from runner.execution.journal import ROOT, Journal
from runner.execution.modes import Mode
from runner.execution.rebuild import flatten, rebuild

CANCEL_AGAIN_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class _Raised:
    error: BaseException
    steps_before: dict[str, int]  # for each place around the call, how many steps had begun in it
    replayed: bool


class CaughtErrors:
    """An error is journaled as it is raised, and taken back if it turns out that the agent never got past it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # Both are by place, and a place's share includes that of the places inside it.
        self._raised = defaultdict[str, dict[str, _Raised]](dict)
        self._steps = Counter[str]()

    def step_begins(self, trail: Trail) -> None:
        self._steps.update(_places(trail))  # unlike `+=`, it loses no count to another thread

    async def replay(self, slot: str, mode: Mode) -> None:
        """Raise what the call in this slot raised before, if anything."""
        if (entry := self._journal.get(field := f"{slot}.error")) is None:
            return
        if entry.state == "cancelled":
            # As by the agent's own timeout. That cannot be raised from here, so it is given the time to come again.
            await mode.pause(((entry.finished_at or 0) - entry.started_at) / 1e6 + CANCEL_AGAIN_SECONDS)
            self._journal.change(Change("drop", field))
            return
        error = rebuild(json.loads(entry.value))
        self._track(field, error, entry.trail, replayed=True)
        raise error

    def note(self, slot: str, started: Entry, error: BaseException, at: int) -> None:
        self._keep(slot, error, started.finished(json.dumps(flatten(error)), at, "failed"))

    def note_cancelled(self, slot: str, started: Entry, cancelled: BaseException, at: int) -> None:
        self._keep(slot, cancelled, started.finished("null", at, "cancelled"))

    def _keep(self, slot: str, error: BaseException, entry: Entry) -> None:
        field = f"{slot}.error"
        self._track(field, error, entry.trail)
        self._journal.change(Change("note", field, entry))

    def _track(self, field: str, error: BaseException, trail: Trail, *, replayed: bool = False) -> None:
        raised = _Raised(error, {place: self._steps[place] for place in _places(trail)}, replayed)
        for place in raised.steps_before:
            self._raised[place][field] = raised

    def take_back(self, failure: BaseException, place: str = ROOT) -> None:
        """`place` has ended with `failure`. Let the calls behind that run again on its next try."""
        causes, context = _reachable(failure, implicit=False), _reachable(failure, implicit=True)
        raised = self._raised.get(place, {}).copy()
        # Of steps that fail side by side, only one error reaches the agent. The others were not caught.
        a_step_failed = any(id(one.error) in causes for one in raised.values())
        for field, one in raised.items():
            gone_past = self._steps[place] > one.steps_before[place]
            # An earlier attempt may have gone past a replayed error, even if this one was cut short before it could.
            uncaught = (a_step_failed and not one.replayed) or id(one.error) in context
            if id(one.error) in causes or (uncaught and not gone_past):
                self._journal.change(Change("drop", field))
                for around in one.steps_before:
                    self._raised[around].pop(field, None)


def _places(trail: Trail) -> list[str]:
    return [ROOT, *(place for _, place in trail)]


def _reachable(error: BaseException, *, implicit: bool) -> set[int]:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        link = pending.pop()
        if link is not None and id(link) not in seen:
            seen.add(id(link))
            pending += link.__cause__, link.__context__ if implicit else None
            if isinstance(link, BaseExceptionGroup):
                pending += link.exceptions
    return seen
