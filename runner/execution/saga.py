"""One pass through the block of a saga, and what was done in it."""

import asyncio
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from persistence.model.entries import Entry
from runner.execution.place import Place
from runner.execution.scoped import scoped


class Undoable(NamedTuple):
    """A finished write, and the call that undoes it."""

    entry: Entry
    undo: Callable[..., Any]
    arguments: Callable[[], tuple[tuple[Any, ...], dict[str, Any]]]
    place: Place


class Saga:
    """Whatever is done in it also counts for the sagas around it."""

    def __init__(self, block: object, place: Place, id: str, *, remade: bool, blocks_loop: bool) -> None:
        self.block = block  # the context manager
        self.place = place
        self.id = id
        self.outer = current_saga.get()
        began = place.attempt.journal.get(f"{id}.call") if remade else None
        self.remade_at = began.started_at if began else 0  # when it began anew, if an earlier try has undone it
        self.blocks_loop = blocks_loop  # it is a plain `with` in async code
        self.failure = place.attempt.journal.get(f"{id}.error")  # from an earlier pass
        self.left = False
        self.halted = False  # whether its place was halted as the block was left
        self.failing = False
        self.writes: dict[str, Undoable] = {}
        self.others: set[str] = set()  # the journal fields of its approvals, questions and messages
        self.followers: set[str] = set()  # the journal fields of the reads that are to be made anew with its writes
        self.on_retire: list[Callable[[], object]] = []  # called if its error ends the try, the latest first
        self.unsure: list[BaseException] = []  # the errors of idempotent writes that may have applied
        self.failed_inside: list[Saga] = []
        self.in_flight: set[object] = set()  # what its undoing waits for: calls, and the undoing of sagas inside
        self.parked: set[asyncio.Task[Any]] = set()
        place.attempt.to_release.append(weakref.ref(self))

    def release(self) -> None:
        self.writes.clear()
        self.unsure.clear()
        self.on_retire.clear()


current_saga = ContextVar[Saga | None]("runner_saga", default=None)


def sagas_here() -> list[Saga]:
    """Innermost first. A task may outlive a block that has ended well, and is then no longer in it."""
    saga = current_saga.get()
    return [one for one in outwards(saga) if one.failing or not one.left] if saga else []


def undoable_so_far() -> list[str]:
    """The journal fields of the sagas on whose writes the caller may rest. Each is retired with its writes."""
    return [f"{saga.id}.call" for saga in sagas_here() if saga.writes]


def redo_if_undone(field: str) -> None:
    """For an entry that may rest on the writes before it, although nothing in its identity says so."""
    for saga in sagas_here():
        if saga.writes:
            saga.followers.add(field)


@scoped
def not_awaited_by_sagas(call: object) -> Iterator[None]:
    """For a call that has made nothing yet, and will see that its saga is failing before it does."""
    sagas = [saga for saga in sagas_here() if call in saga.in_flight]
    for saga in sagas:
        saga.in_flight.remove(call)
    try:
        yield
    finally:
        for saga in sagas:
            saga.in_flight.add(call)


def outwards(saga: Saga | None) -> Iterator[Saga]:
    while saga:
        yield saga
        saga = saga.outer


class UndoableWrites(dict[str, Undoable]):
    """The writes with an undo that an attempt has made or replayed in its sagas, by step key."""
