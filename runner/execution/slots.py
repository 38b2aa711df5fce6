"""Decides which of a journal's calls, if any, a call is the replay of.

Among its kin, a call takes the earlier one that has its very marks. Failing that, it lets the calls beside it claim
theirs, and then takes the likeliest that is left: one of the same object, or else a loan. With none left, it is new.
"""

from typing import Any

from persistence.model.digests import digest
from persistence.model.entries import Change, Entry
from runner.execution import divergence
from runner.execution.caller import caller, is_at_rest, is_stray_caller
from runner.execution.journal import Journal, is_retired, nth
from runner.execution.kin import EarlierCall, EarlierKin, Ordinal
from runner.execution.loans import explain_loan, is_owned, refuse_loan
from runner.execution.marks import NO_MARKS, Marks, is_namesake
from runner.execution.mode import Mode
from runner.execution.place import Place
from runner.execution.strands import current_strand
from runner.execution.warnings import warn
from runner.execution.wear import Wear

_UNDECIDED = -1
_NONE_WORN = frozenset[str]()


class Kin:
    """One set of kin in this pass. Most calls have no kin in the journal, and need no more than this."""

    __slots__ = ("_counts", "_repeats", "_taken", "base", "earlier", "worn")

    def __init__(self, journal: Journal, base: str, worn: frozenset[str]) -> None:
        self.base = base  # the id of number 0
        self.worn = worn  # the traits that do not count, as they were known when the first of the kin came
        size = journal.kin_size(base) or int(journal.call(base) is not None)
        self.earlier = EarlierKin(journal, base, size, worn) if size else None
        self._counts: dict[Marks, int] = {}
        self._repeats: dict[object, int] = {}
        self._taken = 0

    def id_of(self, number: int) -> str:
        return nth(self.base, number)

    def count(self, marks: Marks) -> Ordinal:
        before = self._counts.get(marks, 0)
        self._counts[marks] = before + 1
        return marks, before

    def repeat(self, marks: Marks) -> int:
        """How many calls of the same object have come before, in whatever task, as `wait_for` starts one for each."""
        self._repeats[marks[:3]] = (before := self._repeats.get(marks[:3], 0)) + 1
        return before

    def take_unused(self) -> int:
        if self.earlier:
            return self.earlier.take_unused()
        self._taken += 1
        return self._taken - 1


class _KinByBase(dict[str, Kin]):
    """The sets of kin of one place."""


class _LatestByBase(dict[str, "Slot"]):
    """Of each set of kin in one place, the call that got its number last."""


class Slot:
    """One call's number among its kin, and so its `id`, which is empty until that is decided.

    Calls are kin if their `parts` are equal. A call that is known `by_task`, such as `uuid()`, has no arguments, so one
    of another task cannot stand in for it. Its `hint` only helps to find it. `receiver` is a method's `self` or `cls`.
    """

    def __init__(
        self,
        place: Place,
        name: str,
        parts: tuple[Any, ...],
        marks: Marks = NO_MARKS,
        *,
        receiver: object = None,
        by_task: bool = False,
        hint: str = "",
    ) -> None:
        self.id = ""
        self.remade = False  # a saga has undone the same call of an earlier try
        self.first_id = ""  # the id of the undone call, or else its own
        self.marks = _in_this_task(marks, hint) if place.attempt.claim.format > 1 else NO_MARKS
        self.task = self.marks.task  # that of the earlier call, if this is a replay
        self._place, self._name, self._receiver = place, name, receiver
        self._by_task, self._hinted = by_task, bool(hint)
        strand = current_strand.get()
        self._ancestors = strand.ancestors if by_task and strand else ()
        self._number = 0
        self._follows: int | None = None
        wear = None if receiver is None else Wear(place, receiver)
        self._faithful = wear is None or wear.is_faithful()
        self._warning: tuple[str, Entry] | None = None  # for `find_now` to give, outside the lock

        base = digest(place.attempt.id_seed, place.id, *parts)
        with place.lock:
            by_base = place.parts[_KinByBase]
            if (kin := by_base.get(base)) is None:
                kin = by_base[base] = Kin(place.attempt.journal, base, wear.names() if wear else _NONE_WORN)
            self._in_full, self.marks = self.marks, self.marks.without(kin.worn)
            self._kin, self._ordinal = kin, kin.count(self.marks)
            self.repeats = kin.repeat(self.marks)
            self._decide(last_chance=False)
        if strand:
            strand.last_call = base, self._ordinal[1]

    async def find(self, mode: Mode) -> str:
        """Like `find_now`, once the calls beside this one have had the time to claim what is theirs."""
        if not self.id and not self._place.impatient:
            await mode.until(self._is_settled, divergence.SIBLING_WAIT_SECONDS)
            self._place.impatient = not self._is_settled()
            self._place.check()
        return self.find_now()

    def find_now(self) -> str:
        if not self.id:
            with self._place.lock:
                self._decide(last_chance=True)
        if warning := self._warning:
            self._warning = None
            warn(self._place, *warning)
        return self.id

    def extra(self) -> dict[str, Any]:
        """What a journal entry of this call must hold, for a later pass to know it."""
        extra = self._in_full.as_extra()
        if extra and not self._faithful:
            extra["unfaithful"] = True
        if self._number:
            extra |= {"kin": self._kin.base, "number": self._number}
        if (count := self._ordinal[1]) != self._number:
            extra["count"] = count
        if self._follows is not None:
            extra["follows"] = self._follows
        if self._ancestors:
            extra["under"] = self._ancestors
        if self.remade:
            extra["first"] = self.first_id
        return extra

    def note(self) -> None:
        """Hold the slot for a call that has no entry of its own."""
        journal, field = self._place.attempt.journal, f"{self.id}.call"
        if journal.get(field) is None:
            journal.change(Change("note", field, self._place.note("call", self._name, self.id, extra=self.extra())))

    def entry_before(self) -> Entry | None:
        """The entry of the call with the next lower number."""
        return self._place.attempt.journal.get(self._kin.id_of(self._number - 1)) if self._number else None

    def _is_settled(self) -> bool:
        with self._place.lock:
            self._decide(last_chance=False)
            return bool(self.id) or self._place.halted or is_at_rest(self._place)

    def _decide(self, *, last_chance: bool) -> None:
        kin, earlier = self._kin, self._kin.earlier
        if self.id or (number := self._choose(earlier, last_chance) if earlier else None) == _UNDECIDED:
            return
        self._number = self._take_new() if number is None else number
        self.id = self.first_id = kin.id_of(self._number)
        self._place.attempt.journal.reached.append(self.id)
        if earlier and (undone := earlier.retired.get(self._ordinal) if number is None else self._claim(earlier)):
            self.remade, self.first_id = True, undone
        if earlier and number is None:
            self._follows = earlier.borrowed.get(self.marks.without_task())
        latest_by_base = self._place.parts[_LatestByBase]
        if (latest := latest_by_base.get(kin.base)) and latest._in_full != self._in_full:
            self._come_after(latest)
        latest_by_base[kin.base] = self

    def _choose(self, earlier: EarlierKin, last_chance: bool) -> int | None:
        """The number of an earlier call, or None for a new one."""
        marks = self.marks
        if (number := earlier.exactly(self._ordinal)) is not None and not self._differs_by_wear(
            earlier.unclaimed[number]
        ):
            return number
        if number is None and self._ordinal in earlier.retired:
            return None

        same = earlier.of_same_object(marks) if self._hinted or not self._by_task else None
        if same is not None and self._differs_by_wear(earlier.unclaimed[same]):
            same = earlier.of_same_object(self._in_full, in_full=True)
        if same is not None and earlier.is_next(same):
            return same if last_chance or earlier.unclaimed[same].marks.task == marks.task else _UNDECIDED
        if same is None:
            self._refuse_if_lent(earlier)

        candidates = [one for one in earlier.candidates() if self._may_borrow(one, earlier.unclaimed[one])]
        if not candidates:
            return None
        if not last_chance:
            return _UNDECIDED
        return self._borrow(earlier, min(candidates, key=lambda one: marks.distance(earlier.unclaimed[one].marks)))

    def _differs_by_wear(self, other: EarlierCall) -> bool:
        """Whether the worn traits count between the two calls, and tell them apart."""
        return self._faithful and other.in_full is not None and other.in_full.traits != self._in_full.traits

    def _refuse_if_lent(self, earlier: EarlierKin) -> None:
        for marks in (self.marks, self._in_full) if self._faithful else (self.marks,):
            lent = earlier.lent.get(marks.without_task())
            if lent is not None and not self._is_worn(earlier.borrowers[lent]):
                refuse_loan(self._place, f"A call of {self._name}", self._kin.id_of(lent))

    def _is_worn(self, borrower: Marks) -> bool:
        """Whether this call differs from the borrower only in what steps have changed since, as by logging in."""
        worn = Wear(self._place, self._receiver).names() - self._kin.worn if self._receiver is not None else ()
        return bool(worn) and self.marks.without(worn).without_task() == borrower.without(worn).without_task()

    def _may_borrow(self, number: int, other: EarlierCall) -> bool:
        theirs = other.marks
        if self._by_task:
            return theirs.task == self.marks.task or not self._task_may_come(other)
        if is_owned(self._place, self._kin.id_of(number)):
            return False
        return not is_namesake(self._name, class_of(self._receiver), self.marks, theirs)

    def _task_may_come(self, other: EarlierCall) -> bool:
        """Whether the other call's task is alive, or a task beside this one is that may yet start it."""
        own = (*self._ancestors, self.marks.task)
        starters = (task for task in (other.entry.extra or {}).get("under", ()) if task not in own)
        return any(map(self._place.has_task, (other.marks.task, *starters)))

    def _borrow(self, earlier: EarlierKin, number: int) -> int:
        mine, (theirs, entry, in_full) = self.marks, earlier.unclaimed[number]
        if not self._by_task:
            earlier.borrowed[mine.without_task()], earlier.borrowers[number] = number, mine
            if in_full and self._faithful and mine.traits == theirs.traits:
                mine, theirs = self._in_full, in_full
            earlier.lent[theirs.without_task()] = number
            if differences := mine.differences(theirs):
                self._warning = explain_loan(self._name, differences, entry), entry
        elif theirs.task != self.marks.task:
            self._warning = f"{self._name} has taken over from a task that the agent no longer starts.", entry
        return number

    def _take_new(self) -> int:
        number, attempt = self._kin.take_unused(), self._place.attempt
        # Entries of format 1 do not tell the size of their kin, so only the first was loaded.
        while attempt.claim.format == 1 and is_retired(attempt.journal.call(self._kin.id_of(number))):
            number = self._kin.take_unused()
        return number

    def _claim(self, earlier: EarlierKin) -> str | None:
        """Become the replay of the earlier call. If that one made an undone call anew, returns the undone one's id."""
        theirs, entry, _ = earlier.unclaimed.pop(self._number)
        self.task = theirs.task
        if self._by_task and not self._hinted and not self.marks.task and is_stray_caller(self._place):
            earlier.stray_callers.add(id(caller()))
            if len(earlier.stray_callers) > 1:
                message = f"{self._name} is called from threads or tasks that Runner cannot tell apart. Use fan_out()."
                self._warning = message, entry
        return (entry.extra or {}).get("first") or earlier.retired.get(self._ordinal)

    def _come_after(self, other: "Slot") -> None:
        """`other` is the call before this one, and has other marks."""
        if self._place.attempt.journal.call(other.id) is None:
            other.note()  # `other` is in flight. With no trace of it, a later pass might give it this call's result.
        elif self._faithful and self._receiver is not None and other._receiver is self._receiver:
            worn = Wear(self._place, self._receiver).names()
            if other._in_full.without(worn) == self._in_full.without(worn):
                self._follows = other._number  # the marks differ by a step's own doing, such as a counter


def class_of(receiver: object) -> type | None:
    return receiver if isinstance(receiver, type | None) else type(receiver)


def _in_this_task(marks: Marks, hint: str) -> Marks:
    if hint:
        marks = marks._replace(traits=(("", hint),))
    strand = current_strand.get()
    return marks._replace(task=strand.id) if strand and strand.id else marks
