"""The order in which results and timers reached the tasks of one place, as the journal has it."""

import itertools
import json
import math
from dataclasses import dataclass, field

from persistence.model.digests import digest
from persistence.model.entries import Change, Entry, compact
from runner.execution.journal import is_retired
from runner.execution.place import Place
from runner.execution.strands import ID_CHARACTERS

TURNS_PER_ENTRY = 32
SLEEP = "~"  # begins the id of an asyncio.sleep(), which is not there in a pass that draws a time of 0
_BEFORE, _LAST = "<", math.inf
_NEVER = "-"  # no journal has this field


@dataclass(slots=True, eq=False)
class Turn:
    """Something that lets a task go on."""

    name: str
    id: str = ""
    repeats: int = 0  # how many equal calls came before it
    at: float = math.inf  # when it happened, if that was in an earlier pass
    was_taken: bool = False  # a turn that comes again, as when `receive` rejects a message, is always recorded
    needs: list[str] = field(default_factory=list)  # journal fields; the turn goes if one is dropped or retired


class TurnOrder:
    """A list that only grows. If a turn is in it twice, the later mention counts.

    A mention may name a turn that it goes before. That is for a call that a later pass has added, or made again.
    """

    def __init__(self, place: Place, number: int) -> None:
        self._place, self._journal = place, place.attempt.journal
        self._prefix = digest("turns", place.id, number)
        self._entries = 0
        self._last: list[list[str]] = []
        self.entry: Entry | None = None  # the latest of an earlier pass

        recorded: dict[str, tuple[tuple[float, ...], list[str]]] = {}  # by id, its rank and its needs
        mentions = itertools.count()
        while entry := self._journal.get(f"{self._prefix}.{self._entries}"):
            self.entry, self._last = entry, json.loads(entry.value)
            self._entries += 1
            for id, *needs in self._last:
                id, _, before = id.partition(_BEFORE)
                mention = next(mentions)
                recorded[id] = (*recorded[before][0][:-1], mention, _LAST) if before else (mention, _LAST), needs
        valid = [id for id in sorted(recorded, key=recorded.__getitem__) if all(map(self._stands, recorded[id][1]))]
        self._ahead = {id: position for position, id in enumerate(valid)}
        self._ids, self._next = valid, 0
        self._skipped: set[str] = set()
        for id, (_, needs) in recorded.items():
            if id not in self._ahead and needs != [_NEVER]:  # for good, as this pass may fill the same field again
                self.append(Turn("", id, needs=[_NEVER]))

    def _stands(self, field: str) -> bool:
        entry = self._journal.get(field)
        return not is_retired(entry) if entry else field in self._journal.doubts

    @property
    def unplayed(self) -> bool:
        return bool(self._ahead)

    def position(self, turn: Turn) -> float:
        return self._ahead.get(turn.id[:ID_CHARACTERS], math.inf)

    def due(self) -> Turn | None:
        """The recorded turn that is to come next."""
        while self._next < len(self._ids) and self._ids[self._next] not in self._ahead:
            self._next += 1
        return Turn("", self._ids[self._next]) if self._ahead else None

    def is_due(self, turn: Turn) -> bool:
        return self.due() is None or self.position(turn) == self._next

    def was_skipped(self, turn: Turn) -> bool:
        return turn.id[:ID_CHARACTERS] in self._skipped

    def strike(self, turn: Turn) -> bool:
        """Stop expecting a turn. False if it was not expected."""
        self._skipped.discard(turn.id[:ID_CHARACTERS])
        return self._ahead.pop(turn.id[:ID_CHARACTERS], None) is not None

    def skip_to(self, turn: Turn | None) -> None:
        """Give up the turns before this one, which the agent no longer comes to."""
        for id in self._ids[self._next : int(min(self.position(turn) if turn else math.inf, len(self._ids)))]:
            self.skip(Turn("", id))

    def skip(self, turn: Turn) -> None:
        if self._ahead.pop(turn.id, None) is not None:
            self._skipped.add(turn.id)
            self.append(Turn("", turn.id, needs=[_NEVER]))

    def rests_on(self, turn: Turn, field: str) -> None:
        """A timeout has cancelled a call. The two stand together, or are taken back together."""
        if turn.needs == [f"{turn.id}.error"] and self._last and self._last[-1] == [turn.id, *turn.needs]:
            self._last.pop()
            self.append(Turn(turn.name, turn.id, needs=[*turn.needs, field]))
            self._place.attempt.errors.backdate(field, self._place.trail, to=turn.needs[0])

    def append(self, turn: Turn, before: Turn | None = None) -> None:
        """Record a turn. The record is stored with the next write, and so before anything that may rest on it."""
        if len(self._last) >= TURNS_PER_ENTRY or not self._entries:
            self._last = []
            self._entries += 1
        mention = _BEFORE.join(one.id[:ID_CHARACTERS] for one in (turn, before) if one)
        self._last.append([mention, *turn.needs])
        name = f"{self._prefix}.{self._entries - 1}"
        self._journal.change(Change("note", name, self._place.note("order", "order", name, value=compact(self._last))))
