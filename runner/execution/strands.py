"""The tasks of an agent, under names that are the same in every pass."""

import asyncio
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from persistence.model.digests import digest
from persistence.model.entries import Entry
from runner.execution.place import Place

ID_CHARACTERS = 12
MOST_ANCESTORS = 8


class Strand:
    """A place's own function, whose id is empty, or a task that was started under it."""

    def __init__(self, place: Place, id: str = "", handling: BaseException | None = None) -> None:
        self.place = place
        self.id = id
        self.ancestors: tuple[str, ...] = ()  # the ids of the nearest tasks that it was started under
        self.handling = handling  # the error in answer to which it was started
        self.outside_error: BaseException | None = None  # in hand around its event loop, and so not its own
        self.has_called = False  # whether it has called Runner, which a client's background task never does
        self.last_call = "", 0  # what its latest call has in common with its equals, and its number among them
        self.children: list[Strand] = []
        self.calls = self.parked = 0  # how many of its calls are in flight, and how many wait
        self._counts: dict[str, int] = {}

    def next_id(self, name: str) -> str:
        count = self._counts[name] = self._counts.get(name, 0) + 1
        return digest(self.place.id, self.id, name, count)[:ID_CHARACTERS]

    def child(self, name: str) -> "Strand":
        self.children.append(child := Strand(self.place, self.next_id(name), self.error_in_hand()))
        if self.id:
            child.ancestors = (*self.ancestors[1 - MOST_ANCESTORS :], self.id)
        return child

    def only_waits(self, first_child: int) -> bool:
        """Whether this task and its descendants from `first_child` on have a wait, and no call in flight."""
        family = self.children[first_child:]
        for one in family:
            family += one.children
        return any(one.parked for one in (self, *family)) and not any(one.calls for one in (self, *family))

    def error_in_hand(self) -> BaseException | None:
        """The error or cancellation whose `except` or `finally` block the caller is in."""
        error = sys.exception()
        is_own = (
            isinstance(error, Exception | asyncio.CancelledError)
            and error is not self.place.outside_error
            and error is not self.outside_error
        )
        if is_own:
            return error
        return errand.handling if (errand := errand_here()) and errand.strand is self else self.handling


current_strand = ContextVar[Strand | None]("runner_strand", default=None)
"""None in Runner's own tasks, and inside a step."""


# No context variable will do: `to_thread` has copied the context before Runner hears of it.
_running = threading.local()


class Errand:
    """A function that one of the agent's tasks has handed to a thread, as with `asyncio.to_thread`."""

    def __init__(self, strand: Strand) -> None:
        self.strand = strand
        self.handling = strand.error_in_hand()
        self.waits: dict[str, Entry] = {}  # which the task is to wait for, once the thread has unwound
        self.timeout: TimeoutError | None = None
        self.needs: list[str] = []  # journal fields, without which a later pass does not expect it to return as it did

    def run(self, func: Callable[..., Any], *args: Any) -> Any:
        _running.errand = self
        try:
            return func(*args)
        except TimeoutError as error:
            self.timeout = error  # asyncio would raise a copy, which would not be recognised as a step's error
            raise
        finally:
            _running.errand = None


def errand_here() -> Errand | None:
    return getattr(_running, "errand", None)
