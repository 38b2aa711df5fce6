"""Tells apart the conversations of one place, so that each replays its own responses."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_ai import RunContext

from persistence.entries import Change, Entry
from persistence.errors import InvalidInput
from runner.execution import divergence
from runner.execution.codec import digest, snapshot
from runner.execution.modes import AWAITING
from runner.execution.place import Place


@dataclass
class Conversation:
    """One `agent.run()`. `service` is the provider of its next model request."""

    number: int
    service: str | None = None


class _Roll:
    """The conversations that one agent has had in one place, numbered in the order in which they first began."""

    def __init__(self) -> None:
        self.current: dict[str | None, Conversation] = {}  # by pydantic-ai's id of the run
        self.unclaimed: dict[int, str] = {}  # those of earlier attempts, each with the digest of its opening
        self.length = 0
        self.openings_change = False


_rolls = WeakKeyDictionary[Place, dict[str, _Roll]]()
_lock = threading.Lock()


async def conversation_of(place: Place, agent: str, ctx: RunContext[Any]) -> Conversation:
    """The one that opened alike in an earlier attempt, else the next in order, else a new one."""
    roll = _roll(place, agent)
    if known := roll.current.get(ctx.run_id):
        return known

    opening = _opening(ctx)
    if opening not in roll.unclaimed.values() and not roll.openings_change:
        # Either the prompt has changed, or this one is new and has overtaken a sibling, whose responses it would take.
        await AWAITING.until(lambda: not roll.unclaimed or place.halted, divergence.SIBLING_WAIT_SECONDS)
        place.check()
    with _lock:
        if ctx.run_id not in roll.current:
            roll.current[ctx.run_id] = Conversation(_claim(roll, place, agent, opening))
    return roll.current[ctx.run_id]


def _roll(place: Place, agent: str) -> _Roll:
    with _lock:
        rolls = _rolls.setdefault(place, {})
        if agent not in rolls:
            roll = rolls[agent] = _Roll()
            while entry := place.attempt.journal.get(_field(place, agent, roll.length + 1)):
                roll.length += 1
                roll.unclaimed[roll.length] = entry.digest
        return rolls[agent]


def _claim(roll: _Roll, place: Place, agent: str, opening: str) -> int:
    if roll.unclaimed:
        alike = (number for number, known in roll.unclaimed.items() if known == opening)
        number = next(alike, next(iter(roll.unclaimed)))
        roll.openings_change |= roll.unclaimed.pop(number) != opening
        return number
    roll.length += 1
    remember(place, _field(place, agent, roll.length), agent, opening)
    return roll.length


def remember(place: Place, field: str, name: str, fact: str = "") -> None:
    """Stored with the next step's write."""
    entry = Entry(name, field, "value", "completed", {}, fact, place.trail, place.attempt.now())
    place.attempt.journal.change(Change("note", field, entry))


def _field(place: Place, agent: str, number: int) -> str:
    return digest("conversation", place.id, agent, number)


def _opening(ctx: RunContext[Any]) -> str:
    """The prompt, the history and the dependencies, as far as they are data."""
    history = [getattr(part, "content", None) for message in ctx.messages for part in message.parts]
    facts = []
    for value in (ctx.prompt, ctx.deps, *getattr(ctx.deps, "__dict__", {}).values(), *history):
        with suppress(InvalidInput):
            facts.append(snapshot(value, ""))
    return digest(facts)
