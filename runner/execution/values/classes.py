"""Finds a class by its stored name: in the annotation, or else in a module that is loaded. Nothing is imported."""

import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NotRequired, TypedDict

from pydantic import BaseModel

from runner.execution.values.leaves import LEAF_TAGS
from runner.execution.values.objects import BUILTINS, is_named_tuple, is_root_model, kind_of, per_class
from runner.execution.values.shapes import Shape, Unfit, field_digests, fields_of, shape_of

_NOWHERE = "?:"  # stands for the module of a class that cannot be found by its name


class Layout(TypedDict):
    """What is stored once for all the objects of one class that have the same attributes."""

    classes: list[str]  # the class, and then the bases that could stand in for it
    kind: NotRequired[str]  # left out for "record"
    names: NotRequired[list[str]]  # the keys of the state, unless they are just the fields
    fields: NotRequired[dict[str, str]]  # each with a digest of its annotation
    aliases: NotRequired[dict[str, str]]
    rivals: NotRequired[list[str]]  # the other members of its unions, if the annotation admits the class by name


class Classes:
    """The classes that one annotation can bring back.

    `shapes` is called when the first class is looked for, so plain data never pays for it.
    """

    def __init__(self, shapes: Callable[[], Iterable[Shape]] = tuple) -> None:
        self._shapes = shapes

    def can_find(self, cls: type) -> bool:
        return cls in self._annotated or self._find(_name(cls)) is cls

    def admits(self, cls: type) -> bool:
        """Whether the annotation names the class, or a base of it that could stand in for it."""
        return cls in self._annotated or not self._annotated.keys().isdisjoint(_lineage(cls))

    def inside(self, cls: type) -> "Classes":
        """The classes for the fields of a record. A subclass has annotations that the outer one does not reach."""
        return self if cls in self._annotated or kind_of(cls) != "record" else self._widened(cls)

    def layout(self, cls: type, names: list[str]) -> Layout:
        layout = self._described(cls)
        return layout if names == list(layout.get("fields", ())) else {**layout, "names": names}

    def resolve(self, layout: Layout) -> tuple[type | None, bool]:
        """The class to make a stored object of, and whether that is the object's own and not a base."""
        names, kind = layout["classes"], layout.get("kind", "record")
        nearest, is_own = None, False
        for name in names:
            if (cls := self._find(name) or self._moved(name)) and _kind(cls) == kind:
                nearest, is_own = cls, name == names[0]
                break
        if "rivals" not in layout or (nearest and self.admits(nearest)):
            return nearest, is_own
        # A deploy has taken the class out of the annotation.
        rivals = set(layout["rivals"])
        new = [cls for cls in self._annotated if _kind(cls) == kind and _lineage(cls) and cls.__name__ not in rivals]
        if renamed := self._renamed(layout, new):
            # If its union has shrunk too, the new class may as well be a rival that was renamed.
            left = set(self._rivals(renamed))
            return renamed, not names[0].startswith(_NOWHERE) and (len(left) >= len(rivals) or bool(left & rivals))
        if any(cls.__name__ in rivals for cls in self._annotated):  # validation would take it for a rival
            raise Unfit(f"it was stored as a {bare(names[0])}, which the type no longer admits")
        return nearest, is_own or not (new or rivals)  # with no class to mistake it for, plain data is what is wanted

    def _find(self, name: str) -> type | None:
        if cls := self._by_name.get(name):
            return cls
        cls = _loaded(name) or self._made_beside_its_base(name)
        # An ordinary class may be anything, so a journal can make an instance only of one that is annotated.
        return cls if cls and (kind_of(cls) != "other" or self.admits(cls)) else None

    def _made_beside_its_base(self, name: str) -> type | None:
        """Find a local subclass that is defined along with its annotated base, or a model like `Page[Item]`."""
        if name.endswith("]"):
            bases = [origin] if (origin := self._find(name.partition("[")[0])) else []
        else:
            scope = name.rpartition("<locals>")[0]
            bases = [cls for cls in self._annotated if scope and _name(cls).rpartition("<locals>")[0] == scope]
        return _only(cls for base in bases for cls in _family(base) if _name(cls) == name)

    def _moved(self, name: str) -> type | None:
        """Find a class that a deploy has moved to another module, among the annotated classes and their subclasses."""
        if name.startswith(_NOWHERE):
            return None
        relatives = (cls for base in self._annotated if _lineage(base) for cls in _family(base))
        return _only(cls for cls in relatives if cls.__name__ == bare(name))

    def _renamed(self, layout: Layout, new: list[type]) -> type | None:
        """Find a class that a deploy has renamed.

        It is the only new class with the stored fields, or else the only newcomer to the union that the stored class
        was in.
        """
        fields, rivals = layout.get("fields", {}), set(layout["rivals"])
        takers = [cls for cls in new if field_digests(cls).items() >= fields.items()]
        takers = takers or [cls for cls in new if fields_of(cls).keys() >= fields.keys()]
        alike = sorted(cls.__name__ for cls in takers if {one.__name__ for one in takers} & set(self._rivals(cls)))
        if alike:
            raise Unfit(f"it was stored as a {bare(layout['classes'][0])}, which may now be {' or '.join(alike)}")
        same = [cls for cls in takers if fields_of(cls).keys() == fields.keys()]
        return _only(same) or _only(cls for cls in same or new if rivals.intersection(self._rivals(cls)))

    def _rivals(self, cls: type) -> list[str]:
        """The names of the other classes in the unions that admit `cls`."""
        unions = (shape.forms for shape in self._reach if any(form.cls in cls.__mro__[:-1] for form in shape.forms))
        others = (form.cls for forms in unions for form in forms if not form.takes(cls))
        return sorted({other.__name__ for other in others if kind_of(other) == kind_of(cls)})

    @cached_property
    def _described(self) -> Callable[[type], Layout]:
        def describe(cls: type) -> Layout:
            layout = Layout(classes=[self._stored_name(base) for base in _lineage(cls) or [cls]])
            if _kind(cls) != "record":
                layout["kind"] = _kind(cls)
            if fields := field_digests(cls):
                layout["fields"] = fields
            if aliases := {name: field.alias for name, field in fields_of(cls).items() if field.alias}:
                layout["aliases"] = aliases
            if self.admits(cls):
                layout["rivals"] = self._rivals(cls)
            return layout

        return per_class(describe)

    def _stored_name(self, cls: type) -> str:
        return self._annotated.get(cls) or (_name(cls) if self.can_find(cls) else _NOWHERE + cls.__name__)

    @cached_property
    def _widened(self) -> Callable[[type], "Classes"]:
        return per_class(lambda cls: Classes(lambda: [*self._shapes(), shape_of(cls)]))

    @cached_property
    def _reach(self) -> list[Shape]:
        return [inner for root in self._shapes() for inner in root.reach()]

    @cached_property
    def _annotated(self) -> dict[type, str]:
        return {cls: name for name, cls in self._by_name.items()}

    @cached_property
    def _by_name(self) -> dict[str, type]:
        found: dict[str, type] = {}
        for cls in (cls for shape in self._reach for form in shape.forms for cls in (form.cls, form.origin)):
            if cls and cls is not object:
                name = _name(cls)
                # Two classes may have one name, as when a factory makes them.
                while found.setdefault(name, cls) is not cls:
                    name += "'"
        return found


def not_found(layout: Layout, instead: type | None) -> str:
    """The warning for an object whose own class is missing."""
    name, becomes = layout["classes"][0], instead.__name__ if instead else "plain data"
    remedy = "Define the class at the top of a module that the app imports, or name it in the annotation."
    if "rivals" in layout and not name.startswith(_NOWHERE):
        becomes = instead.__name__ if instead else "whatever the annotation makes of its fields"
        remedy = "Keep the class, and have the app import it, until the runs that stored it have ended."
    return f"holds a {bare(name)}, a class that a replay cannot find, so it comes back as {becomes}. {remedy}"


def bare(name: str) -> str:
    """A stored name without its module and scope."""
    base, bracket, arguments = name.partition(":")[2].partition("[")
    return base.rpartition(".")[2] + bracket + arguments


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


@per_class
def _kind(cls: type) -> str:
    """Like `kind_of`, but with kinds of their own for the records whose plain data is not a dict."""
    return "root" if is_root_model(cls) else "tuple" if is_named_tuple(cls) else kind_of(cls)


def _only(classes: Iterable[type]) -> type | None:
    found = set(classes)
    return found.pop() if len(found) == 1 else None


def _family(cls: type) -> set[type]:
    """A class and its loaded subclasses."""
    return {cls}.union(*map(_family, type.__subclasses__(cls)))


@per_class
def _lineage(cls: type) -> list[type]:
    """The class, and those of its bases that could stand in for it. Built-in classes are left out."""
    return [
        base
        for base in ([cls] if kind_of(cls) == "enum" else cls.__mro__)
        if kind_of(base) == kind_of(cls)
        and base.__module__ not in ("builtins", "abc", "collections.abc", "typing")
        and base not in (*BUILTINS, *LEAF_TAGS, BaseModel)
    ]


def _loaded(name: str) -> type | None:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # a module's own `__getattr__` might import
    return found if isinstance(found, type) else None
