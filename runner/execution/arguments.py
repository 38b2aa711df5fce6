"""The arguments of one call: what it is known by, and what is stored and shown of them."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from persistence.model import payload
from persistence.model.digests import canonical, digest_of_json
from runner.execution.changes import SELF, Changes, restore_all
from runner.execution.definition import StepDefinition
from runner.execution.marks import Marks, class_mark
from runner.execution.place import current_place
from runner.execution.slots import class_of
from runner.execution.values.attributes import traits_of
from runner.execution.values.leaves import SCALARS
from runner.execution.values.snapshots import PREVIEW_CHARACTERS, Portrait, classes_in, describe, preview
from runner.execution.wear import Wear


class Serialised(NamedTuple):
    digest: str
    stored: dict[str, Any]  # a write's arguments whole, and a read's cut short


class Arguments:
    """Each argument is serialised once, when first needed. So call `serialised` before the step can change one."""

    def __init__(self, step: StepDefinition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._step = step
        self._bound = bound = step.bind(args, kwargs)
        self._serialised: Serialised | None = None
        self._taken: dict[str, Portrait] | None = None
        self.args, self.kwargs = bound.args, bound.kwargs  # with the defaults
        self.receiver = step.receiver(bound)
        self._all_scalar = step.takes_only_scalars(bound)  # true of most calls, which need no portraits or watch
        self._place = place = current_place.get()
        holder = None if self._all_scalar else step.holder(bound)
        self._wear = Wear(place, holder) if place and holder is not None else None

    def serialised(self) -> Serialised:
        if self._serialised is None:
            self._serialised = self._serialise()
        return self._serialised

    def known_by(self) -> dict[str, Any]:
        if self._all_scalar:
            return self._bound.arguments
        return {name: portrait.known_by for name, portrait in self._portraits().items()}

    def shown(self) -> dict[str, Any]:
        """For the person who approves the call."""
        return {name: portrait.shown for name, portrait in self._portraits().items()}

    def details(self) -> dict[str, Any]:
        """What an approver could not tell from `shown`: the method's object, and the classes that are ambiguous."""
        step, details = self._step, dict[str, Any]()
        if self.receiver is not None:
            if not isinstance(self.receiver, type):
                details[SELF] = describe(self.receiver)
            details[f"type({SELF})"] = getattr(class_of(self.receiver), "__name__", "")
        for name in self._portraits():
            classes = classes_in(self._bound.arguments.get(name), step.annotations.get(name), name)
            details |= {f"type({path})": cls for path, cls in classes.items()}
        return details

    def hidden(self) -> dict[str, str]:
        """For each argument whose JSON leaves something out, such as a secret, a digest of what that is."""
        return {name: portrait.hidden for name, portrait in self._portraits().items() if portrait.hidden}

    def differ_from(self, hidden: Mapping[str, str]) -> list[str]:
        """The names of the arguments whose hidden parts differ from `hidden`, which is an earlier call's."""
        mine = self.hidden()
        return [name for name in {**mine, **hidden} if mine.get(name) != hidden.get(name)]

    def marks(self) -> Marks:
        origin, owner = self._step.origin, ""
        if self._all_scalar:
            return origin.marks
        traits = self.hidden() | origin.closure
        if cls := class_of(self.receiver):
            traits |= {f"self.{name}": trait for name, trait in traits_of(self.receiver).items()}
            owner = class_mark(cls) if origin.mark else ""  # with name=, neither module nor class counts
        return Marks(origin.mark, owner, tuple(sorted(traits.items())) if traits else ())

    def mutable(self) -> list[str]:
        """The names of the arguments that are made to be changed, such as a list or a model that is not frozen."""
        return [name for name, value in self._step.given(self._bound).items() if not isinstance(value, Hashable)]

    def watch(self) -> Changes | None:
        changeable = None if self._all_scalar else self._changeable()
        if not changeable:
            return None
        shared: frozenset[int] = frozenset()
        scope = self._place.scope if self._place else None
        while scope:
            shared, scope = shared | scope.shared, scope.parent.scope
        return Changes(self._step, changeable, self._wear, shared)

    def restore(self, changes: Mapping[str, Any]) -> list[str]:
        """Make a journaled call's `changes` in the arguments. Returns the labels of those that cannot be restored."""
        return [self.label(name) for name in restore_all(self._step, self._changeable(), changes, self._wear)]

    def label(self, name: str) -> str:
        """What the step's author calls an argument that a watch has named."""
        return self._step.holder_name if name == SELF else name

    def _changeable(self) -> dict[str, Any]:
        """What the step may change: the arguments that are no scalars, and the object that holds its state."""
        found = {name: value for name, value in self._step.given(self._bound).items() if type(value) not in SCALARS}
        holder = self._step.holder(self._bound)
        return found if holder is None else {**found, SELF: holder}

    def _portraits(self) -> dict[str, Portrait]:
        if self._taken is None:
            self._taken = self._step.portraits(self._bound)
        return self._taken

    def _serialise(self) -> Serialised:
        step, known_by = self._step, self.known_by()
        if step.effect != "read":  # they are stored whole, so they must fit
            payload.check(known_by, whole := canonical(known_by), f"The input of step {step.name}")
            return Serialised(digest_of_json(whole), known_by)
        if step.approval:
            payload.encode(known_by, f"The input of step {step.name}")
        if self._all_scalar:
            whole = canonical(known_by)
            stored = (
                known_by if len(whole) <= PREVIEW_CHARACTERS else {name: preview(known_by[name]) for name in known_by}
            )
            return Serialised(digest_of_json(whole), stored)
        # A read's arguments may be large, so one text of each serves both the digest and the preview.
        texts = {name: canonical(value) for name, value in known_by.items()}
        whole = "{" + ",".join(f"{canonical(name)}:{texts[name]}" for name in sorted(texts)) + "}"
        return Serialised(digest_of_json(whole), {name: preview(known_by[name], text) for name, text in texts.items()})
