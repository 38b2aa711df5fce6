"""What a step changes in its arguments. A replay skips the step, so it makes the changes itself, or warns.

An entry's `changes` has an item for each argument that changed. Its `patch` is None if the change was not stored. If
other tasks ran meanwhile, the change may be theirs, and the replay of those makes it again. So the item then also has
`after`, a digest of the argument, and a replay that finds the argument in that state leaves it alone.

The item of `self` also has `worn`, which says of each changed attribute whether the patch has it; see `wear.Wear`.
The item has no `patch` if none is for a replay to restore, as with a client that the step made.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from persistence.errors import InvalidInput
from persistence.model.digests import digest
from persistence.model.entries import Entry
from runner.execution.definition import StepDefinition
from runner.execution.values.attributes import traits_of
from runner.execution.values.mutation import Watch, restore
from runner.execution.values.snapshots import snapshot
from runner.execution.wear import Wear

SELF = "self"  # the name under which the object that holds the step's state is watched

_SIZED = (list, dict, set)


class Changes:
    """Watches a call's mutable arguments, and the object that holds the step's state, from now on."""

    def __init__(self, step: StepDefinition, given: dict[str, Any], wear: Wear | None, shared: Collection[int]) -> None:
        """`shared` has the ids of the values that the branches or instances beside the call can reach too."""
        self._step, self._given, self._wear, self._shared = step, given, wear, shared
        watched = {name: one for name, one in given.items() if name != SELF and name not in step.ignore}
        self._arguments = Watch(watched, step.annotations)
        self._holder = Watch.of_attributes(given[SELF]) if SELF in given else None
        # Nothing of an ignored argument is read or stored, so only a change of its size shows.
        self._sizes = {name: len(one) for name, one in given.items() if name in step.ignore and type(one) in _SIZED}

    def found(self, *, alone: bool, strict: bool) -> dict[str, Any]:
        """The `changes` of the call's entry. `alone` says that no other task has run meanwhile."""
        patches = self._arguments.changes(self._holder)
        # A change in a shared value may be another branch's, whose own replay makes it again.
        unclear = [name for name in patches if self._shared and self._arguments.has_changed_any(name, self._shared)]
        patches |= dict.fromkeys(unclear)
        patches |= {name: None for name, size in self._sizes.items() if len(self._given[name]) != size}
        worn = self._holder.changed_attributes() if self._holder else {}
        if self._holder and worn:
            if strict:
                patches |= self._holder.changes(self._arguments)
            elif self._holder.has_patch():
                # Only a strict app has `self` restored, since that could put an old token in place of a fresh one.
                patches[SELF] = None
        changes = {name: {"patch": patch} for name, patch in patches.items()}
        for name in unclear if alone else changes:
            changes[name]["after"] = _state(self._step, name, self._given[name])
        if worn and self._wear:
            self._wear.add(worn, faithfully=patches.get(SELF) is not None and all(worn.values()))
            changes.setdefault(SELF, {})["worn"] = worn
        return changes


def changes_in(entry: Entry) -> Mapping[str, Any]:
    return entry.extra.get("changes", {}) if entry.extra else {}


def restore_all(
    step: StepDefinition, given: Mapping[str, Any], changes: Mapping[str, Any], wear: Wear | None
) -> list[str]:
    """Make an entry's `changes` in the arguments. Returns the names of those for which that cannot be done."""
    patches = {
        name: change["patch"]
        for name, change in changes.items()
        if "patch" in change and not (change.get("after") and change["after"] == _state(step, name, given.get(name)))
    }
    if wear and wear.outlives_attempts():  # the object has changed again since, and other runs may be using it
        patches.pop(SELF, None)
    failed = restore(given, patches, step.annotations)
    if wear and (worn := changes.get(SELF, {}).get("worn")):
        wear.add(worn, faithfully=SELF not in failed and all(worn.values()))
    return failed


def _state(step: StepDefinition, name: str, value: Any) -> str | None:
    with suppress(InvalidInput, RuntimeError, TypeError):  # another thread may be changing it
        if name == SELF:
            return digest(traits_of(value))
        return digest(len(value) if name in step.ignore else snapshot(value, ""))
    return None
