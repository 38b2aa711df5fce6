"""Takes reads and fallbacks out of a dead run's journal, so that its next attempt makes them afresh."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from persistence.errors import InvalidInput, RunNotFound
from persistence.model.entries import BulkAction, Entry, Letter
from persistence.persister import RunPersister

FIELDS_PER_CALL = 500
NAMES_SHOWN = 10


class Forgetting:
    """A write's result is never forgotten. Its fallback may be, and so may an `idempotent` write's caught error."""

    def __init__(self, persister: RunPersister, names: Sequence[str]) -> None:
        self._persister = persister
        self._names = set(names)

    def check(self, run_id: str) -> None:
        """Refuse a name that would forget nothing of this run."""
        self._persister.retry_until_answered(
            "read the run", lambda: self._persister.shards.of_run(run_id).queries.status(run_id)
        )
        forgettable, writes = self._read(run_id)
        known = {entry.name for entry in forgettable.values()}
        if unknown := self._names - known:
            name = min(unknown)
            if name in writes:
                raise InvalidInput(f"Step {name} is a write, and the result of a write cannot be forgotten.")
            raise InvalidInput(f"Run {run_id} has no read or fallback named {name}. It has{_listed(known)}.")

    def check_any(self, letters: Iterable[Letter]) -> None:
        """Refuse a name that none of these runs has. It reads only as many of them as it must."""
        known, unknown, first = set[str](), self._names.copy(), None
        for letter in letters:
            forgettable, writes = self._read(letter.run_id)
            known.update(entry.name for entry in forgettable.values())
            unknown -= known | writes  # a run in which the name is a write's is skipped, and reported
            if not unknown:
                return
            first = first or letter.run_id
        if first and (unknown := unknown - self._just_forgotten(first)):
            raise InvalidInput(
                f"None of the chosen runs has a read or fallback named {min(unknown)}. They have{_listed(known)}."
            )

    def _just_forgotten(self, run_id: str) -> set[str]:
        """A redrive that was interrupted may have forgotten steps and got no further. It must be safe to repeat."""
        history = partial(self._persister.shards.of_run(run_id).queries.history, run_id)
        with suppress(RunNotFound):
            events = self._persister.retry_until_answered("read the run", history)
            return {name for event in events[-1:] if event.kind == "steps_forgotten" for name in event.steps}
        return set()

    def forget(self, letter: Letter, order: BulkAction) -> int | None:
        """Returns how many entries were dropped, or None, with nothing changed, if a name matches only writes."""
        forgettable, writes = self._read(letter.run_id)
        chosen = {field: entry.name for field, entry in forgettable.items() if entry.name in self._names}
        if (self._names & writes).difference(chosen.values()):
            return None
        order = replace(order, audit={"steps": sorted(set(chosen.values())), **order.audit})
        fields = [(field, forgettable[field]) for field in chosen]
        forget = partial(self._persister.shards.of_run(letter.run_id).forget, letter, action=order)
        batches = (fields[start : start + FIELDS_PER_CALL] for start in range(0, len(fields), FIELDS_PER_CALL))
        return sum(self._persister.retry_until_answered("forget steps", partial(forget, batch)) for batch in batches)

    def _read(self, run_id: str) -> tuple[dict[str, Entry], set[str]]:
        entries, fences = self._persister.retry_until_answered(
            "read the journal", lambda: self._persister.shards.of_run(run_id).queries.journal(run_id, values=False)
        )
        forgettable = {field: entry for field, entry in entries.items() if _is_forgettable(entry)}
        steps = (*entries.values(), *(fence.entry for fence in fences.values()))
        return forgettable, {step.name for step in steps if step.effect in ("idempotent", "once")}


def _is_forgettable(entry: Entry) -> bool:
    safe_to_repeat = entry.effect == "idempotent" and entry.state in ("failed", "cancelled")
    return entry.effect == "read" or entry.state == "fallback" or safe_to_repeat


def _listed(names: set[str]) -> str:
    return f": {', '.join(sorted(names)[:NAMES_SHOWN])}" if names else " none at all"
