"""The state of one call of a step, which the stages of `pipeline` read and fill in."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from persistence.model.entries import Entry, Fence
from runner.execution.arguments import Arguments
from runner.execution.attempt import Attempt
from runner.execution.changes import Changes
from runner.execution.definition import StepDefinition
from runner.execution.keys import Key
from runner.execution.mode import Mode
from runner.execution.modes import BLOCKING
from runner.execution.order import Turn
from runner.execution.place import Place
from runner.execution.saga import Saga
from runner.execution.slots import Slot

Release = Callable[[BaseException | None], Awaitable[None]]
"""What a gate of `admit` returns, to be called with the error of the try, or with None."""


@dataclass(slots=True, eq=False)
class Call:
    step: StepDefinition
    place: Place
    attempt: Attempt
    arguments: Arguments
    position: tuple[object, ...]  # tells apart equal calls that must not share a result, as in two conversations
    slot: Slot  # names this very call
    key: Key | None
    step_key: str  # names the call's result. It is the slot's id, unless the step has `key=`.
    is_write: bool
    in_hand: BaseException | None  # the error or cancellation whose `except` or `finally` block makes the call
    sagas: list[Saga]
    undo_copies: dict[int, Any] | None  # of the arguments, by the ids of the originals
    turn: Turn
    began_before_waits: bool  # so the call goes on although a task beside it has begun to wait
    mode: Mode = BLOCKING
    commit: "Callable[[Call], Any] | None" = None  # for a write to Runner's own store; see `atomic`

    replayed: Entry | None = None  # the entry whose outcome the call was given
    validated_result: str | None = None  # replaces that entry's value, if replay had to validate it first
    approved: bool = False
    ask_approval: Callable[[Mode], Awaitable[None]] | None = None  # waits on the request that replay found open

    started: Entry | None = None  # made on first use, by `entries.started_entry`
    fence: Fence | None = None
    may_have_written: bool = False  # to cancel the call now would leave a write in doubt
    in_function: bool = False  # the step's function, or its probe, is running
    raised: Exception | None = None  # by the step's function, in the present try
    changes: Changes | None = None  # watches the arguments for what the step changes in them
    moves_before: int | None = None  # `attempt.moves` when the watch began, if no other call was in flight
    warnings: list[str] = field(default_factory=list)  # held back until the result is stored

    @property
    def asks_as(self) -> object:
        """What identifies the call's approval, besides the arguments."""
        return self.key.asks_as if self.key else self.slot.first_id

    @property
    def error_field(self) -> str:
        """Where the journal keeps the error that the call raised, or its cancellation."""
        return f"{self.slot.id}.error"

    @property
    def answered_error(self) -> Exception | None:
        """The error that the agent is handling as it makes the call."""
        return self.in_hand if isinstance(self.in_hand, Exception) else None

    def maker_of(self, entry: Entry) -> str:
        """The slot of the call that made `entry`. Under `key=`, that may be another call with the same key."""
        return (entry.extra or {}).get("by", self.slot.id) if self.key else self.slot.id
