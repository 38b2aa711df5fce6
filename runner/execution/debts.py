"""What an earlier pass did in the world, and this one has yet to come to.

A *commitment* is a finished `once` write, or a person's answer. A *clean-up* is a write that was made in answer to an
error, after another write, which it may have undone. A place also owes what the places inside it did, until it has
opened them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from persistence.model.entries import Entry
from persistence.model.waits import traits_of

COMMITMENT, CLEAN_UP = "commitment", "clean-up"

Kind = str | tuple[str, str]
"""One of the two above, or the effect and name of a write that concerns only new calls of the same step."""


class Debt(NamedTuple):
    field: str
    key: str  # what pays it: the field, or the id of the place inside that has the entry


def kinds_of(entry: Entry) -> list[Kind]:
    """The debts that an entry leaves to later passes."""
    extra = entry.extra or {}
    if extra.get("spent"):  # it belongs to a try of a saga that was undone
        return []
    if entry.effect not in ("once", "idempotent"):
        return [COMMITMENT] if entry.state in traits_of(entry).answers else []
    if entry.state not in ("started", "completed"):
        return []
    answers_an_error = "clean_up" in extra
    is_clean_up = answers_an_error and "after" in extra["clean_up"]
    kinds: list[Kind] = [CLEAN_UP] if is_clean_up else []
    # A write that only answers an error, such as an alert, is no commitment: a try with no error rightly skips it.
    if entry.effect == "idempotent" or (answers_an_error and not is_clean_up):
        return [*kinds, (entry.effect, entry.name)]
    return [*kinds, COMMITMENT] if entry.state == "completed" else kinds


class Debts:
    """What one pass through a place owes. `entry_in_force` gives a field's entry, unless it was undone or dropped."""

    def __init__(self, debts: dict[Kind, list[Debt]], entry_in_force: Callable[[str], Entry | None]) -> None:
        self._debts = debts
        self._entry_in_force = entry_in_force
        self._paid: set[str] = set()
        self._start = dict.fromkeys(debts, 0)  # for each kind, the index of the first that may be open

    def __bool__(self) -> bool:
        """False if the place began with no debts, and has taken none over."""
        return bool(self._debts)

    def kinds(self) -> list[Kind]:
        return list(self._debts)

    def pay(self, key: str) -> None:
        if self._debts:
            self._paid.add(key)

    def of(self, kind: Kind) -> Iterator[tuple[str, Entry]]:
        """The key and the entry of each open debt of this kind, oldest first."""
        debts = self._debts.get(kind, ())
        for index in range(self._start.get(kind, 0), len(debts)):
            field, key = debts[index]
            if key not in self._paid and (entry := self._entry_in_force(field)):
                yield key, entry
            elif self._start[kind] == index:
                self._start[kind] = index + 1

    def take_over(self, inner: "Debts") -> None:
        """Owe here the commitments that a place inside has ended without coming to."""
        if left := [Debt(entry.step_key, entry.step_key) for _, entry in inner.of(COMMITMENT)]:
            self._start.setdefault(COMMITMENT, 0)
            self._debts.setdefault(COMMITMENT, []).extend(left)
