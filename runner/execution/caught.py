"""Errors that steps raised into the agent. What the agent did next may rest on them, so they replay too."""

import json
from dataclasses import dataclass

from persistence.entries import Change, Entry
from runner.execution.journal import Journal
from runner.execution.modes import Mode
from runner.execution.rebuild import flatten, rebuild

CANCEL_AGAIN_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class _Raised:
    field: str
    error: BaseException
    steps_before: int


class CaughtErrors:
    """An error is journaled as it is raised, and taken back if it turns out that the agent never got past it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._raised: dict[str, _Raised] = {}
        self._steps = 0

    def step_begins(self) -> None:
        self._steps += 1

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
        self._raised[field] = _Raised(field, error, self._steps)
        raise error

    def note(self, slot: str, started: Entry, error: BaseException, at: int) -> None:
        self._keep(slot, error, started.finished(json.dumps(flatten(error)), at, "failed"))

    def note_cancelled(self, slot: str, started: Entry, cancelled: BaseException, at: int) -> None:
        self._keep(slot, cancelled, started.finished("null", at, "cancelled"))

    def _keep(self, slot: str, error: BaseException, entry: Entry) -> None:
        field = f"{slot}.error"
        self._raised[field] = _Raised(field, error, self._steps)
        self._journal.change(Change("note", field, entry))

    def take_back(self, failure: BaseException, *, whole_attempt: bool) -> None:
        """Let the calls behind `failure` run again on the next try."""
        causes, context = _reachable(failure, implicit=False), _reachable(failure, implicit=True)
        raised = list(self._raised.values())
        # Of steps that fail side by side, only one error reaches the agent. The others were not caught.
        a_step_failed = whole_attempt and any(id(one.error) in causes for one in raised)
        for one in raised:
            gone_past = self._steps > one.steps_before
            if id(one.error) in causes or (not gone_past and (a_step_failed or id(one.error) in context)):
                self._raised.pop(one.field, None)
                self._journal.change(Change("drop", one.field))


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
