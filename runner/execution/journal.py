"""An attempt's view of its run's journal: what can be replayed, and what is not stored yet."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from persistence.errors import InvalidInput
from persistence.model.digests import digest
from persistence.model.entries import BUDGET, GENERATION, Change, Entry, Fence, Trail, usage_entry
from persistence.model.pieces import Pieces
from persistence.model.waits import ASKED
from persistence.redis import bridge
from persistence.redis.scripts import Verdict
from runner.execution.debts import COMMITMENT, Debt, Debts, Kind, kinds_of

MAX_STEPS = 100_000
ROOT = ""
UNDO = "undo"  # the scope of an undo's place, which is inside no other
FINISHED = ("completed", "undone")  # the states of a write that has a result

_BOOKKEEPING = {"call", "order", "timeout", "warning", "usage", "saga", BUDGET, GENERATION}
_CALL_SUFFIXES = ("", ".call", ".error", ".fallback", ".isolated")  # ".call" has the marks that a failure may lack


def place_of(entry: Entry) -> str:
    return entry.trail[-1][1] if entry.trail else ROOT


def places_around(trail: Trail) -> list[str]:
    """Outermost first."""
    inner = [place for _, place in trail]
    return inner if trail and trail[0][0] == UNDO else [ROOT, *inner]


def nth(base: str, number: int) -> str:
    """The id of a call that has so many equals before it."""
    return digest(base, number) if number else base


def is_retired(entry: Entry | None) -> bool:
    """Whether the entry was undone by a try that has ended, so that no later try replays it."""
    return bool(entry and entry.extra and entry.extra.get("retired"))


def _likeness(write: Entry) -> tuple[str, str, str]:
    """A write can move between the places of the agent, but not into or out of an undo."""
    return places_around(write.trail)[0], write.name, write.digest


class Journal:
    """Shared by the attempt's threads and tasks."""

    def __init__(self, entries: dict[str, Entry], doubts: dict[str, Fence], divergence_accepted_at: int = 0) -> None:
        self.doubts = doubts  # fences that earlier attempts left standing
        self.waited_names: dict[str, set[str]] = {}  # by kind, the names of the waits that have ever opened
        self.generation = int(entries[GENERATION].value) if GENERATION in entries else 0
        self._wait_notes: set[str] = set()  # fields
        self._entries = entries
        self._accepted_at = divergence_accepted_at
        self.replays = 0
        self.reached: list[str] = []  # the ids of the calls, waits and places that this attempt has come to, in order
        self.has_redone_a_read = False  # in place of an earlier pass's, whose arguments differed
        self._steps = 0
        self._known: set[str] = set()  # scopes and places
        self._kin_sizes: dict[str, int] = {}
        self._debts: defaultdict[str, dict[Kind, list[Debt]]] = defaultdict(dict)  # by place
        self._indebted: set[tuple[str, Kind]] = set()
        self._met_by_key: set[str] = set()
        self._undoable: defaultdict[str, dict[str, None]] = defaultdict(dict)  # fields, by saga and by place
        self._changing: set[str] = set()  # places
        self._twins: defaultdict[tuple[str, str, str], dict[str, Entry]] = defaultdict(dict)
        self._unreplayed_reads: defaultdict[tuple[str, str], dict[str, Entry]] = defaultdict(dict)
        # By name, the step keys of the outcomes of earlier attempts that nothing has replayed or redone.
        self._spare: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._unsaved: dict[str, Change] = {}
        self._lock = threading.Lock()
        self._saving = bridge.Lock()
        self._last_sent: list[Change] = []

        for fence in doubts.values():
            self._index(fence.entry.step_key, fence.entry)
            self._index_debts(fence.entry.step_key, fence.entry)
        replaced = {entry.replaces for entry in entries.values()}
        oldest_first = sorted(entries.items(), key=lambda item: item[1].started_at)
        self._pieces = Pieces.after([entry for _, entry in oldest_first] + [fence.entry for fence in doubts.values()])
        for field, entry in oldest_first:
            self._steps += entry.effect not in _BOOKKEEPING
            self._index(field, entry)
            self._index_debts(field, entry)
            if entry.effect == "once" and COMMITMENT in kinds_of(entry):
                self._twins[_likeness(entry)][field] = entry
            if entry.effect == "read" and entry.state == "completed" and field not in replaced:
                self._unreplayed_reads[place_of(entry), entry.name][field] = entry
                self._spare[entry.name][entry.step_key] = None
            elif entry.state == "fallback" or (entry.effect, entry.state) == ("idempotent", "completed"):
                self._spare[entry.name][entry.step_key] = None

    def clear(self) -> None:
        """The attempt is over. Whatever still refers to the journal keeps no entry alive."""
        if self._entries or self.doubts:
            Journal.__init__(self, {}, {})

    def accepts(self, entry: Entry) -> bool:
        """Whether an operator has let the run diverge from this entry."""
        return entry.started_at <= self._accepted_at

    def get(self, field: str) -> Entry | None:
        return self._entries.get(field)

    def entries(self) -> dict[str, Entry]:
        """A copy of all, by field."""
        with self._lock:
            return self._entries.copy()

    def call(self, id: str) -> Entry | None:
        """Any trace of the call with this id."""
        if fence := self.doubts.get(id):
            return fence.entry
        for suffix in _CALL_SUFFIXES:
            if entry := self._entries.get(id + suffix):
                return entry
        return None

    def usage(self) -> Counter[str]:
        total = Counter[str]()
        for entry in (*self._entries.values(), *(fence.entry for fence in self.doubts.values())):
            total.update(entry.usage)
        return total

    def keyed_writes(self) -> list[str]:
        """The fields of the finished writes that have `key=`."""
        return [
            field
            for field, entry in self._entries.items()
            if entry.effect != "read" and entry.state in FINISHED and "by" in (entry.extra or ())
        ]

    def wait_notes(self) -> list[Entry]:
        """One for each wait that has ever opened."""
        with self._lock:
            return [note for field in self._wait_notes if (note := self._entries.get(field))]

    def kin_size(self, base: str) -> int:
        """One more than the highest number of a call with these parts, or 0 if there is none above 0."""
        return self._kin_sizes.get(base, 0)

    def knows(self, scope_or_place: str) -> bool:
        return scope_or_place in self._known

    def debts(self, place: str) -> Debts:
        with self._lock:
            return Debts(
                {kind: debts.copy() for kind, debts in self._debts.get(place, {}).items()}, self._entry_in_force
            )

    def replayed_write(self, entry: Entry, *, by_key: bool) -> None:
        with self._lock:
            self.replays += 1
            self._spare[entry.name].pop(entry.step_key, None)
            self._twins.get(_likeness(entry), {}).pop(entry.step_key, None)
            if by_key:  # a keyed write is no longer owed, whichever place replays it
                self._met_by_key.add(entry.step_key)

    def twin_of(self, write: Entry) -> Entry | None:
        """A finished `once` write of an earlier attempt, with the same name and arguments, that is not replayed yet."""
        with self._lock:
            return next(filter(None, map(self._entry_in_force, self._twins.get(_likeness(write), ()))), None)

    def undoable(self, saga_or_place: str = ROOT, states: tuple[str, ...] = ("completed",)) -> list[Entry]:
        """The writes in a saga or place that a saga can undo. By default, those that finished and stand."""
        with self._lock:
            entries = map(self._entries.get, self._undoable.get(saga_or_place, ()))
            return [entry for entry in entries if entry and entry.state in states and not is_retired(entry)]

    def has_changes_inside(self, place: str) -> bool:
        """Whether a step in the place has changed an argument."""
        return place in self._changing

    def half_undone_sagas(self) -> set[str]:
        failed = (
            id for id in list(self._undoable) if id and (entry := self.get(f"{id}.error")) and entry.effect == "saga"
        )
        return {id for id in failed if not all(map(self.accepts, self.undoable(id)))}

    def replayed(self, entry: Entry) -> None:
        """Note that a read or a fallback has been replayed."""
        with self._lock:
            self.replays += 1
            self._unreplayed_reads[place_of(entry), entry.name].pop(entry.step_key, None)
            self._spare[entry.name].pop(entry.step_key, None)

    def is_progress(self, outcome: Entry) -> bool:
        """False for a new outcome that may only redo one of an earlier attempt, in whatever place.

        If each were progress, a run with a clock in its arguments could crash its workers for ever.
        """
        with self._lock:
            if not (spare := self._spare.get(outcome.name)):
                return True
            spare.popitem()
            return False

    def take_displaced_read(self, entry: Entry) -> Entry | None:
        """The earlier attempt's read that this new one ran in place of, if any."""
        with self._lock:
            reads = self._unreplayed_reads.get((place_of(entry), entry.name))
            self.has_redone_a_read |= bool(reads)
            return reads.pop(next(iter(reads))) if reads else None

    def check_room(self) -> None:
        if self._steps >= MAX_STEPS:
            raise InvalidInput(f"The run is at the limit of {MAX_STEPS:,} steps. Split the work into several runs.")

    def change(self, change: Change, of_mailbox: Change | None = None) -> None:
        """Take effect here at once, and in the store with the next `save`, in one script with `of_mailbox`."""
        entry = change.entry and self.share_arguments(change.entry)
        with self._lock:
            if of_mailbox:
                self._unsaved.pop(of_mailbox.field, None)
                self._unsaved[of_mailbox.field] = replace(of_mailbox, with_next=True)
            old = self._entries.get(change.field)
            if old and old.usage and (entry is None or entry.usage is not old.usage):  # usage outlasts its entry
                kept = usage_entry(old.step_key, old.usage, old.started_at)
                self._unsaved[kept.step_key] = Change("note", kept.step_key, kept, with_next=True)
                self._set(kept.step_key, kept)
            # Drops and new marks on old entries come in series that belong together, as when a saga's try is retired.
            with_next = entry is None or (old is not None and old.value == entry.value)
            if with_next or entry is not change.entry:
                change = Change(change.kind, change.field, entry, change.event, with_next)
            self._unsaved.pop(change.field, None)  # so that they stay in the order of their making
            self._unsaved[change.field] = change
            self._set(change.field, entry)

    def add_unsaved(self, change: Change) -> None:
        """For a change to the run's record, which goes with the next `save` and is no entry of the journal."""
        with self._lock:
            self._unsaved[change.field] = change

    def share_arguments(self, entry: Entry) -> Entry:
        """`entry`, with its arguments in a piece if they have much in common with earlier ones.

        A new piece goes with the next `save`, so the entry must not be stored before that.
        """
        with self._lock:
            entry, piece = self._pieces.share(entry)
            if piece:
                self._unsaved[piece.step_key] = Change("note", piece.step_key, piece)
        return entry

    def stored(self, field: str, entry: Entry | None) -> None:
        """Note what the store has already."""
        with self._lock:
            self._set(field, entry)

    def unsaved(self) -> list[Change]:
        with self._lock:
            return list(self._unsaved.values())

    def unsaved_change(self, field: str) -> Change | None:
        return self._unsaved.get(field)

    def save(self, send: Callable[[list[Change]], Verdict]) -> Verdict:
        """Make a transition that carries every unsaved change."""
        # One at a time: no fence may overtake the results that led to it.
        with self._saving:
            earlier, changes = self._last_sent, self.unsaved()
            self._last_sent = changes
            verdict = send(changes)
            if verdict is Verdict.OK:
                # If this save took the lock over, the earlier one may yet be sent again, and undo newer changes.
                earlier.clear()
                with self._lock:
                    for change in changes:
                        if self._unsaved.get(change.field) is change:
                            del self._unsaved[change.field]
                self._last_sent = []
            return verdict

    def _entry_in_force(self, field: str) -> Entry | None:
        entry = self._entries.get(field)
        stands = entry and kinds_of(entry) and not self.accepts(entry) and field not in self._met_by_key
        return entry if stands else None

    def _set(self, field: str, entry: Entry | None) -> None:
        if old := self._entries.pop(field, None) if entry is None else self._entries.get(field):
            self._steps -= old.effect not in _BOOKKEEPING
        if entry is not None:
            self._entries[field] = entry
            self._steps += entry.effect not in _BOOKKEEPING
            self._index(field, entry)
            if entry.trail:  # the agent's own place is not tried again in this attempt
                self._index_debts(field, entry)

    def _index(self, field: str, entry: Entry) -> None:
        extra = entry.extra or {}
        if base := extra.get("kin"):
            self._kin_sizes[base] = max(self._kin_sizes.get(base, 0), extra["number"] + 1)
        if entry.trail and entry.effect not in _BOOKKEEPING:
            self._known.update(*entry.trail)
        if "changes" in extra:
            self._changing.update(place for _, place in entry.trail)
        if field.endswith(ASKED):
            self._wait_notes.add(field)
            self.waited_names.setdefault(entry.effect, set()).add(entry.name)
        if "sagas" in extra and field == entry.step_key:
            for holder in {ROOT, *extra["sagas"], *places_around(entry.trail)}:
                self._undoable[holder][field] = None

    def _index_debts(self, field: str, entry: Entry) -> None:
        if entry.effect == "read" or field != entry.step_key:
            return
        places = places_around(entry.trail)
        for kind in kinds_of(entry):
            if (field, kind) not in self._indebted:
                self._indebted.add((field, kind))
                for place, key in zip(places, (*places[1:], field), strict=True):
                    self._debts[place].setdefault(kind, []).append(Debt(field, key))
