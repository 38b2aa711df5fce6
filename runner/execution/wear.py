"""What steps do to the object that a method is called on, such as to count requests or to log in on first use.

An attribute that a step of the run has changed is *worn*, in all objects of that class. Its value on replay depends on
whether the change was restored, on the order of tasks, and on what other runs have done with the object. So it tells
two calls apart only if the object *is faithful* at both, which means that none of these has had an effect.
"""

from collections.abc import Collection
from contextlib import suppress
from types import FunctionType
from typing import NamedTuple
from weakref import finalize, ref

from persistence.model.digests import digest
from persistence.model.entries import Change
from runner.execution.place import Place
from runner.execution.strands import current_strand
from runner.execution.values.attributes import MAX_TRAITS
from runner.execution.values.objects import per_class


class _User(NamedTuple):
    """Whose steps have changed an object."""

    attempt: object  # a weak reference, or None for several
    task: object  # None for several, or after a change that a replay does not restore


_users: dict[int, _User] = {}  # by the id of each object that a step has changed, for as long as it lives


class Wear:
    """The wear of one object, as seen from the caller's task."""

    def __init__(self, place: Place, obj: object) -> None:
        strand = current_strand.get()
        self._place, self._obj = place, obj
        self._user = _User(ref(place.attempt), (ref(place), strand.id if strand else ""))

    def names(self) -> frozenset[str]:
        """The names of the worn traits."""
        note = self._place.attempt.journal.get(_wear_field(type(self._obj)))
        return frozenset(note.extra["worn"] if note and note.extra else ())

    def add(self, attributes: Collection[str], *, faithfully: bool) -> None:
        """A step has changed these attributes. `faithfully` says that a replay restores them all."""
        known, field = self.names(), _wear_field(type(self._obj))
        if (worn := known.union(f"self.{name}" for name in attributes)) != known and len(known) < MAX_TRAITS:
            note = self._place.note("call", "self", field, extra={"worn": sorted(worn)})
            self._place.attempt.journal.change(Change("note", field, note))
        if (key := id(self._obj)) not in _users:
            with suppress(TypeError):
                finalize(self._obj, _users.pop, key, None)
                _users[key] = self._user
        if key in _users and not (faithfully and _users[key] == self._user):
            _users[key] = _User(None if self.outlives_attempts() else self._user.attempt, None)

    def outlives_attempts(self) -> bool:
        """Whether another attempt in this process has changed the object, as with a client at the top of a module."""
        return _users.get(id(self._obj), self._user).attempt != self._user.attempt

    def is_faithful(self) -> bool:
        can_be_followed = type(self._obj).__weakrefoffset__ != 0
        is_alone = not self._place.attempt.busy_keys  # else a step in flight may be changing it
        return can_be_followed and is_alone and _users.get(id(self._obj), self._user) == self._user


@per_class
def _wear_field(cls: type) -> str:
    """The journal field with the worn traits. Classes that inherit steps from one base share it."""
    with_steps = [base for base in cls.__mro__ if any(map(_is_step, vars(base).values()))]
    return digest("worn", (with_steps[-1] if with_steps else cls).__name__)


def _is_step(member: object) -> bool:
    return type(member) is FunctionType and hasattr(member, "_step")
