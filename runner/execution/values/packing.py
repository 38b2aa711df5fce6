"""Turns a value into a tree of JSON from which `unpacking` makes an equal value, of the same class at every depth.

Plain data stands for itself. Anything else is a list that starts with a tag: `["~tuple", 1, 2]`. An object's tag is the
number of its *layout*, which names its class and attributes once for all objects like it. The next item has a bit for
each field that a model counts as unset, and the attributes' values follow: `["~0", 0, "A17", 1999]`.

Objects are stored by their state, so no serializer or validator has a say.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from io import IOBase
from math import isfinite
from typing import Any, NotRequired, TypedDict

from pydantic import BaseModel

from persistence.model.payload import MAX_NESTING
from runner.execution.values.classes import Classes, Layout
from runner.execution.values.leaves import LEAF_TAGS, LEAVES, SCALARS, loses_zone
from runner.execution.values.objects import (
    CORE,
    EXTRA,
    MEMBER,
    PRIVATE,
    alike,
    can_rebuild,
    core_of,
    fields_set,
    kind_of,
    state_of,
)
from runner.execution.values.shapes import ANY, Field, fields_of, shape_of

COLLECTIONS = {"~list": list, "~tuple": tuple, "~set": set, "~frozenset": frozenset, "~deque": deque}
MAPPINGS: dict[str, type] = {"~dict": dict, "~ordered": OrderedDict, "~defaultdict": defaultdict}
FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str, bool, tuple, deque)}
DUMP = "="  # in a state: the object as pydantic writes it, for the attributes that could not be packed
MAX_OBJECTS = 1_000_000  # more cannot fit in a payload

_TAGS = {cls: tag for tag, cls in (COLLECTIONS | MAPPINGS).items()}
_UNDECLARED = Field(ANY, dumped=False)
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})  # and floats, if they are finite


class Packed(TypedDict):
    tree: Any
    layouts: NotRequired[list[Layout]]
    losses: NotRequired[list[str]]  # what will not come back exactly, each as the end of a sentence


class Unpackable(Exception):
    """A value has no exact form. The message names the part that has none."""


class _HoldsIterator(Unpackable):
    """The value holds an iterator, which the packer may not read."""


class Packer:
    """`refer` gives the tree for an object that the reader will have already, or else None.

    `repairs` has, by an object's `id`, fields to store in place of its own. An iterator is read only if `may_drain`.
    """

    def __init__(
        self,
        classes: Classes,
        *,
        refer: Callable[[Any], Any] | None = None,
        repairs: Mapping[int, dict[str, Any]] | None = None,
        may_drain: bool = False,
    ) -> None:
        self.drained = False
        self._classes, self._refer, self._repairs, self._may_drain = classes, refer, repairs, may_drain
        self._layouts: list[Layout] = []
        self._losses: dict[str, None] = {}
        self._tags: dict[tuple[Any, ...], str] = {}
        self._inside: dict[type, Classes] = {}  # for each class that has proved to be storable
        self._open: list[int] = []  # the objects around the one being packed
        self._objects = 0

    def pack(self, value: Any) -> Packed:
        packed = Packed(tree=self._tree(value, 0))
        if self._layouts:
            packed["layouts"] = self._layouts
        if self._losses:
            packed["losses"] = list(self._losses)
        return packed

    def _tree(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls in _AS_THEY_ARE or (cls is float and isfinite(value)):
            return value
        if self._refer and (reference := self._refer(value)):
            return reference
        if cls in LEAF_TAGS:
            return self._leaf(value, cls)
        if depth >= MAX_NESTING:
            raise Unpackable("too many levels")
        if tag := _TAGS.get(cls):
            return self._collection(tag, value, depth) if tag in COLLECTIONS else self._mapping(tag, value, depth)
        if cls not in self._inside:
            if not can_rebuild(cls) or (kind_of(cls) == "other" and not self._classes.can_find(cls)):
                return self._substitute(value, depth)
            self._inside[cls] = self._classes.inside(cls)
        return self._object(value, depth)

    def _trees(self, values: Any, depth: int) -> list[Any]:
        return [value if type(value) in _AS_THEY_ARE else self._tree(value, depth + 1) for value in values]

    def _leaf(self, value: Any, cls: type) -> list[Any]:
        if loses_zone(value):
            zone = type(value.tzinfo).__name__
            self._lose(f"holds a time in a {zone}, which comes back as a fixed offset. Use zoneinfo.ZoneInfo.")
        return [LEAF_TAGS[cls], *LEAVES[LEAF_TAGS[cls]].to_row(value)]

    def _collection(self, tag: str, value: Any, depth: int) -> list[Any]:
        items = self._trees(value, depth)
        if tag == "~list" and not is_tagged(items):
            return items
        return [tag, value.maxlen, *items] if tag == "~deque" else [tag, *items]

    def _mapping(self, tag: str, value: Any, depth: int) -> Any:
        keys, items, factory = self._trees(value, depth), self._trees(value.values(), depth), None
        if tag == "~dict" and all(type(key) is str for key in keys):
            return dict(zip(keys, items, strict=True))
        if tag == "~defaultdict" and value.default_factory is not None:
            factory = next((name for name, cls in FACTORIES.items() if cls is value.default_factory), None)
            if factory is None and self._classes.admits(defaultdict):  # pydantic infers one from the annotation
                raise Unpackable("a defaultdict with a factory of its own")
            if factory is None:
                self._lose("holds a defaultdict with a factory of its own, which comes back as a dict. Use a dict.")
                tag = "~dict"
        return [tag, factory, keys, items]

    def _substitute(self, value: Any, depth: int) -> Any:
        """The tree of the nearest thing to an object that cannot be made again."""
        name = type(value).__name__
        if isinstance(value, Iterator):
            if not self._may_drain:
                raise _HoldsIterator("an iterator")
            self.drained = True
            if isinstance(value, IOBase):
                self._lose(f"holds a {name}, which comes back as an iterator of its lines. Return its contents.")
            return self._collection("~iterator", value, depth)
        if base := next((base for base in LEAF_TAGS if isinstance(value, base)), None):
            self._lose(f"holds a {name}, which comes back as a {base.__name__}. Convert it to one.")
            return self._leaf(value, base)
        if isinstance(value, Mapping):
            self._lose(f"holds a {name}, which comes back as a dict. Convert it to one.")
            return self._mapping("~dict", value, depth)
        raise Unpackable(f"a {name}")

    def _object(self, value: Any, depth: int) -> list[Any]:
        cls, outer = type(value), self._classes
        kind = kind_of(cls)
        if id(value) in self._open:
            if isinstance(value, tuple) or kind not in ("record", "other"):
                raise Unpackable(f"a {cls.__name__} that holds itself")
            return ["~around", self._open[::-1].index(id(value))]
        self._objects += 1
        if self._objects > MAX_OBJECTS:
            raise Unpackable("too many objects")
        state = state_of(value) if kind in ("record", "other", "builtin") else {}
        if kind not in ("record", "other"):
            state[CORE] = core_of(value)
        if kind == "enum":
            state[MEMBER] = value._name_
        if self._repairs:
            state |= self._repairs.get(id(value), {})
        if not _AS_THEY_ARE.issuperset(map(type, state.values())):
            self._open.append(id(value))
            self._classes = self._inside[cls]
            try:
                self._pack_state(value, state, depth + 1)
            finally:
                self._classes = outer
                self._open.pop()
        if (tag := self._tags.get(key := (cls, *state))) is None:
            tag = self._tags[key] = f"~{len(self._layouts)}"
            self._layouts.append(outer.layout(cls, list(state)))
        return [tag, unset_bits(value, state), *state.values()]

    def _pack_state(self, value: Any, state: dict[str, Any], depth: int) -> None:
        cls, may_drain, left_out = type(value), self._may_drain, []
        for name, item in state.items():
            if type(item) in SCALARS and (type(item) is not float or isfinite(item)):
                continue
            # An iterator that pydantic would not read may be a file, or have no end.
            dumped = name == CORE or name[0] == EXTRA or fields_of(cls).get(name, _UNDECLARED).dumped
            self._may_drain = may_drain and dumped
            try:
                state[name] = self._tree(item, depth)
            except Unpackable as obstacle:
                would_drain = dumped and isinstance(obstacle, _HoldsIterator)
                if kind_of(cls) != "record" or isinstance(value, tuple) or would_drain or self._cannot_go_back():
                    raise
                left_out.append(name)
            finally:
                self._may_drain = may_drain
        if left_out:
            state[DUMP] = self._tree(self._dump_for(value, {name: state.pop(name) for name in left_out}), depth)

    def _cannot_go_back(self) -> bool:
        """Whether it is too late to fall back on pydantic's JSON: an iterator is used up, or the value is too big."""
        return self.drained or self._objects > MAX_OBJECTS

    def _dump_for(self, record: Any, left_out: dict[str, Any]) -> Any:
        """Pydantic's JSON for a record. From that, the class may be able to remake the fields that cannot be packed."""
        cls = type(record)
        declared = [name for name in left_out if name in fields_of(cls) and name[0] != PRIVATE]
        try:
            dumped = shape_of(cls).dump(record)
            again = state_of(shape_of(cls).undump(dumped))
        except Exception:
            if declared:
                raise Unpackable(f"a {type(left_out[declared[0]]).__name__}") from None
            dumped, again = None, {}
        # A class that leaves an attribute out of its own pickles has said that it is no part of the value.
        pickled = None if isinstance(record, BaseModel) else record.__getstate__()
        for name, item in left_out.items():
            if isinstance(pickled, dict) and name not in pickled:
                continue
            if not (alike(again.get(name), item) if name in declared else type(again.get(name)) is type(item)):
                where = f"{cls.__name__}.{name.lstrip(EXTRA + PRIVATE)}"
                self._lose(f"holds a {type(item).__name__} in {where}, which cannot be stored. Keep plain data there.")
        return dumped

    def _lose(self, loss: str) -> None:
        self._losses[loss] = None


def is_tagged(tree: list[Any]) -> bool:
    return bool(tree) and type(tree[0]) is str and tree[0][:1] == "~"


def unset_bits(value: Any, names: dict[str, Any]) -> int:
    if (given := fields_set(value)) is None or given.issuperset(names):
        return 0
    return sum(1 << i for i, name in enumerate(names) if name.removeprefix(EXTRA) not in given)
