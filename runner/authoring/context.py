"""What an agent can ask about its own run."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID, uuid4

from persistence.errors import InvalidInput
from persistence.model.digests import digest
from persistence.model.entries import Change
from persistence.model.records import to_datetime
from runner.execution import tagging
from runner.execution.arounds import hooked_attempt
from runner.execution.attempt import Attempt
from runner.execution.budgets import budget_of
from runner.execution.caller import is_unwinding
from runner.execution.limits import UsageByCall
from runner.execution.place import current_place, current_step_key, place_between_steps
from runner.execution.signals import Failing
from runner.execution.slots import Slot
from runner.execution.usage import check_usage
from runner.names import check_tags


@dataclass(frozen=True)
class RunContext:
    """`step_key` is the same on every attempt, which suits an outside idempotency key. Between steps it is None."""

    id: str
    agent: str
    attempt: int
    step_key: str | None
    tenant: str | None = None
    scheduled_at: datetime | None = None  # the tick, if a schedule started the run

    def now(self) -> datetime:
        """The time in UTC when the run first came here."""
        return to_datetime(_journaled("now", _attempt().now))

    def uuid(self) -> UUID:
        """A random UUID that every replay gets again."""
        return UUID(int=_journaled("uuid", lambda: uuid4().int))

    def tag(self, /, **tags: str) -> None:
        """Give the run these tags, by which it can be found and erased. A name that it has gets the new value."""
        attempt = _attempt()
        try:
            tagging.check_room(attempt, check_tags(tags))
        except InvalidInput as error:
            return _refuse(attempt, error)

        def set_tags() -> int:
            tagging.set_tags(attempt, tags)
            return 0

        # Journaled so that a replay sets no tags. It could otherwise overwrite a newer value that a step has set.
        _journaled("tag", set_tags, digest(tags))
        if any(attempt.journal.unsaved_change(f"{name}=") for name in tags):
            tagging.save_soon(attempt)
        return None

    def add_usage(self, /, **counts: int) -> None:
        """Count what this step has used, such as tokens. It is stored with the result, so no replay counts it again."""
        if (step_key := current_step_key.get()) is None:
            raise RuntimeError("add_usage() works only inside a step. Between steps, each replay would count again.")
        for name, number in counts.items():
            if not isinstance(number, int):
                raise TypeError(f"add_usage() takes whole numbers, and {name} is {number!r:.60}.")
        attempt = _attempt()
        try:
            check_usage(counts, attempt.usage.get(step_key, {}))
        except InvalidInput as error:
            _refuse(attempt, error)
        else:
            attempt.usage.setdefault(step_key, Counter()).update(counts)
            if budget := budget_of(attempt):
                budget.spend(counts)
            if (metered := attempt.parts[UsageByCall].get(step_key)) is not None:
                metered.update(counts)


def current_run() -> RunContext:
    """The run that this code is part of. Raises RuntimeError outside one."""
    claim = _attempt().claim
    tick = to_datetime(claim.scheduled_at) if claim.scheduled_at else None
    return RunContext(claim.lease.run_id, claim.agent, claim.attempt, current_step_key.get(), claim.flow.tenant, tick)


def _attempt() -> Attempt:
    place = current_place.get()
    if (attempt := place.attempt if place else hooked_attempt.get()) is None:
        raise RuntimeError("current_run() works only inside an agent that a worker is running.")
    return attempt


def _refuse(attempt: Attempt, error: InvalidInput) -> None:
    """Raising inside a `once` write would put it in doubt. There, the run fails once the write's result is stored."""
    if current_step_key.get() not in attempt.fenced:
        raise error
    attempt.halt(Failing(error))


def _journaled(name: str, make: Callable[[], int], *arguments: str) -> int:
    """The number that `make` gave when the run first came here.

    It is stored with the next step's write, so that it costs no round trip and never blocks an event loop.
    """
    if (place := place_between_steps()) is None or place.stopped:  # no step can follow, to rest on the value
        return make()
    slot = Slot(place, f"{name}()", ("value", name, *arguments), by_task=True)
    journal, field = place.attempt.journal, slot.find_now()
    if (entry := journal.get(field)) is None:
        if name == "now" and is_unwinding(place):  # the run has not really come here yet, and a later pass will
            return make()
        journal.check_room()
        entry = place.note("value", name, field, value=str(make()), extra=slot.extra() or None)
        journal.change(Change("note", field, entry))
    return int(entry.value)
