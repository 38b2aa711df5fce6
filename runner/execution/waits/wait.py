"""A wait of any kind: an id, a kind, a payload and a deadline.

Each pass makes the wait anew and looks for its outcome in the journal. If there is none and the deadline has not
passed, the wait raises `Suspended`. Once every place of the run has stopped, the executor stores the waits that were
raised (`suspension.py`), and a delivery or the earliest deadline starts the next pass.

A kind is a subclass that declares its `kind` and `traits`, and says in `end` what an outcome means.
"""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar, Final, NoReturn, TypeVar

from persistence.errors import InvalidInput
from persistence.model.digests import digest
from persistence.model.entries import Change, Entry
from persistence.model.records import to_microseconds
from persistence.model.waits import NO_TRAITS, Traits, asked_field
from runner.execution.caller import turnstile_here
from runner.execution.divergence import before_anything_new, refuse_if_diverged
from runner.execution.mode import Mode
from runner.execution.modes import AWAITING
from runner.execution.order import Turn
from runner.execution.place import Place
from runner.execution.saga import sagas_here
from runner.execution.signals import Suspended
from runner.execution.values.codec import Codec
from runner.execution.warnings import refuse, warn

T = TypeVar("T")

ID_CHARACTERS = 16
AGAIN: Final = object()
"""What `hand_over` returns if the wait is not over after all."""


class Wait:
    """`request` is the wait as the store is to have it. `note` is what the journal keeps of it, once it has opened."""

    kind: ClassVar[str]
    traits: Traits = NO_TRAITS

    def __init__(self, place: Place, id: str, name: str, payload: dict[str, Any], seconds: float | None = None) -> None:
        self.place = place
        self.journal = place.attempt.journal
        self.id = id[:ID_CHARACTERS]
        self.journal.reached.append(self.id)
        self.turn = Turn(f"{name}()", self.id)
        self.note = self.journal.get(asked_field(self.id))
        if self.note:
            opened_at, deadline = self.note.started_at, self.note.deadline
        else:
            opened_at = place.attempt.now()
            deadline = None if seconds is None else opened_at + to_microseconds(seconds)
        more: dict[str, Any] = {"deadline": deadline, "extra": self.traits.as_extra()}
        self.request = Entry(name, self.id, self.kind, "open", payload, digest(payload), place.trail, opened_at, **more)

    async def end(self, mode: Mode) -> Any:
        """What the agent gets from the wait, or else `suspend`."""
        raise NotImplementedError

    def hand_over(self, found: Any) -> Any:
        """What the agent gets, given what `end` has found, or `AGAIN`. No cancellation can come in between."""
        return found

    def outcome(self) -> Entry | None:
        """What was delivered, or the expiry that a pass has journaled."""
        if outcome := self.journal.get(self.id):
            self.place.debts.pay(self.id)
            self.turn.at = outcome.finished_at or outcome.started_at
            self.tell_sagas(self.id)
        return outcome

    def tell_sagas(self, field: str) -> None:
        """If a saga around the wait is undone, the next try need not come to the outcome in this field."""
        for saga in sagas_here():
            saga.others.add(field)

    @property
    def overdue(self) -> bool:
        # Judged at the claim's time, not now: the journal is only sure to have the deliveries made up to the claim.
        # The store refuses any that come after the deadline.
        return self.request.deadline is not None and self.request.deadline <= self.place.attempt.claim.at

    def expire(self) -> Entry | None:
        """If the wait is overdue, end it with an outcome in the state `expired`."""
        return self.note_expiry() if self.overdue else None

    def note_expiry(self) -> Entry:
        expired = self.request.but(state="expired", finished_at=self.request.deadline)
        self.turn.at = expired.finished_at or expired.started_at
        event = {"kind": "request_expired", "request": self.id, "request_kind": self.kind, "step": expired.name}
        self.journal.change(Change("answer", self.id, expired, event))
        self.tell_sagas(self.id)
        return expired

    def load(self, outcome: Entry, codec: Codec) -> Any:
        """The value that an earlier pass got. If a deploy has given it a type that it does not fit, the run stops."""
        try:
            exact, value = codec.settle(outcome.value, partial(warn, self.place, about=outcome))
        except InvalidInput as misfit:
            refuse(self.place, f"An earlier pass has had this from {outcome.name}(). {misfit}", outcome)
            raise
        if exact is not None:
            self.journal.change(Change("note", self.id, outcome.but(value=exact)))
        return value

    async def begin(self, mode: Mode) -> None:
        """Raise unless the run may wait here."""
        await before_anything_new(self.place, mode, self.turn)
        self.place.check()
        self.journal.check_room()
        if self.traits.answers and self.note is None:
            await refuse_if_diverged(self.place, mode, self.request)

    async def look_up(self, mode: Mode, query: Callable[[], Awaitable[T]]) -> T:
        """`begin`, and then ask the store for an outcome that is not in the journal.

        If the wait was open before, that outcome may be older than those of the tasks beside it, so they wait for it.
        """
        turnstile = turnstile_here(self.place) if self.note and mode is AWAITING else None
        with turnstile.looking_up() if turnstile else nullcontext():
            await self.begin(mode)
            if self.place.attempt.is_dry:  # a dry replay must not go on with an outcome that no real pass has had
                raise Suspended({self.id: self.request})
            return await query()

    async def suspend(self, mode: Mode, *beside: "Wait") -> NoReturn:
        await self.begin(mode)
        raise Suspended({wait.id: wait.request for wait in (*beside, self)})
