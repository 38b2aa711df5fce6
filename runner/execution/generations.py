"""What a run takes along when it starts over, and how a later generation finds its keyed writes."""

import itertools
from functools import partial

from persistence.generations import NextGeneration
from persistence.model.entries import BUDGET, GENERATION, Change, Entry, usage_entry
from runner.execution.attempt import Attempt
from runner.execution.journal import nth
from runner.execution.mode import Mode
from runner.execution.signals import StartOver

STEP_KEYS_AT_ONCE = 4  # a key has more than one only after an undo, or if two steps share a name
_REPLAY_FACTS = ("changes", "clean_up", "sagas")  # in a write's entry, they concern only its own generation


def next_generation(attempt: Attempt, signal: StartOver) -> NextGeneration:
    journal, now = attempt.journal, attempt.now()
    number = Entry(GENERATION, GENERATION, GENERATION, "completed", {}, "", (), now, value=str(journal.generation + 1))
    usage = usage_entry(GENERATION, used, now) if (used := journal.usage()) else None
    carried = [Change("note", entry.step_key, entry) for entry in (number, usage, journal.get(BUDGET)) if entry]
    return NextGeneration(signal.input, carried, journal.keyed_writes())


async def recall_keyed_writes(attempt: Attempt, mode: Mode, base: str) -> None:
    """Put in the attempt's journal what earlier generations wrote with this key, under each of its step keys."""
    for first in itertools.count(0, STEP_KEYS_AT_ONCE):
        step_keys = [nth(base, number) for number in range(first, first + STEP_KEYS_AT_ONCE)]
        query = partial(attempt.store.queries.kept_writes, step_keys=step_keys)
        if not (kept := await attempt.read("a keyed write", query, mode)):
            return
        for entry in kept:
            if attempt.journal.call(entry.step_key) is None:
                attempt.journal.stored(entry.step_key, _as_recalled(entry))


def _as_recalled(entry: Entry) -> Entry:
    """An earlier generation's write. No pass owes it, its usage is counted already, and if undone it frees its key."""
    extra = {name: fact for name, fact in (entry.extra or {}).items() if name not in _REPLAY_FACTS}
    return entry.but(extra=extra | {"spent": True, "retired": entry.state == "undone"}, usage=None, piece=None)
