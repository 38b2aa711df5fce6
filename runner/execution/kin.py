"""The calls of one place that have the same name and arguments.

Such calls are *kin*. They are numbered as they first come, and the number is part of each one's id. A later pass may
make them in another order, so it looks up the earlier numbers by the calls' marks.
"""

from collections import defaultdict, deque
from itertools import islice
from typing import NamedTuple

from persistence.model.entries import Entry
from runner.execution.journal import Journal, is_retired, nth
from runner.execution.marks import Marks

MAX_CANDIDATES = 50  # so many earlier calls are compared with one whose own marks none of them has

Ordinal = tuple[Marks, int]
"""A call's marks, and how many calls of the pass have had the same marks before it."""


class EarlierCall(NamedTuple):
    marks: Marks  # without the worn traits
    entry: Entry
    in_full: Marks | None = None  # with them, if any are worn and the object was faithful


class EarlierKin:
    """The kin that the journal has, and what this pass has claimed of them."""

    def __init__(self, journal: Journal, base: str, size: int, worn: frozenset[str]) -> None:
        self.unclaimed: dict[int, EarlierCall] = {}  # by number
        self.retired: dict[Ordinal, str] = {}  # calls that a saga has undone, each with its id in the first try
        self.lent: dict[Marks, int] = {}  # the numbers that went to other objects, by the marks of their own
        self.borrowers: dict[int, Marks] = {}  # the marks of the call that each of those numbers went to
        self.borrowed: dict[Marks, int] = {}  # the latest number that went to another object, by that object's marks
        self.stray_callers: set[int] = set()
        self._by_ordinal: dict[Ordinal, int] = {}
        self._by_object = defaultdict[Marks, deque[int]](deque)
        self._by_full_marks = defaultdict[Marks, deque[int]](deque)
        self._worn = worn
        self._next_counts: dict[Marks, int] = {}
        self._counts: dict[str, int] = {}  # by id
        self._used: set[int] = set()  # by any pass
        self._lowest_unused = 0
        for number in range(size):
            if entry := journal.call(id := nth(base, number)):
                self._add(number, id, entry)

    def _add(self, number: int, id: str, entry: Entry) -> None:
        in_full, extra = Marks.of(entry), entry.extra or {}
        marks, count = in_full.without(self._worn), extra.get("count", number)
        ordinal = marks, self._recount(id, marks, count, extra.get("first", "")) if self._worn else count
        self._used.add(number)
        if is_retired(entry):
            self.retired[ordinal] = extra.get("first", id)
        else:
            faithful = bool(self._worn) and "unfaithful" not in extra
            self.unclaimed[number] = EarlierCall(marks, entry, in_full if faithful else None)
            self._by_ordinal[ordinal] = number
            self._by_object[marks.without_task()].append(number)
            if faithful:
                self._by_full_marks[in_full.without_task()].append(number)

    def _recount(self, id: str, marks: Marks, count: int, undone: str) -> int:
        """The pass that made the call may not have known the worn traits yet, and so counted equal calls apart."""
        following = self._next_counts.get(marks, 0)
        self._counts[id] = count = self._counts.get(undone, max(count, following))
        self._next_counts[marks] = max(following, count + 1)
        return count

    def take_unused(self) -> int:
        self._used.add(number := self._first_gap())
        return number

    def exactly(self, ordinal: Ordinal) -> int | None:
        number = self._by_ordinal.get(ordinal)
        return number if number in self.unclaimed else None

    def of_same_object(self, marks: Marks, *, in_full: bool = False) -> int | None:
        """The first unclaimed call that has these marks, in whatever task."""
        numbers = (self._by_full_marks if in_full else self._by_object).get(marks.without_task(), deque())
        while numbers and numbers[0] not in self.unclaimed:
            numbers.popleft()
        return numbers[0] if numbers else None

    def candidates(self) -> list[int]:
        return [number for number in islice(self.unclaimed, MAX_CANDIDATES) if self.is_next(number)]

    def is_next(self, number: int) -> bool:
        """Whether this number may be claimed now. A gap before it goes first.

        A gap is the number of a call that left no entry, as when its error ended the try.
        """
        return number < self._first_gap() and self._is_due(number)

    def _is_due(self, number: int) -> bool:
        """A call that `follows` another of its object, which wore the object or was a loan, is claimed after that."""
        return (self.unclaimed[number].entry.extra or {}).get("follows") not in self.unclaimed

    def _first_gap(self) -> int:
        while self._lowest_unused in self._used:
            self._lowest_unused += 1
        return self._lowest_unused
