"""The exact form of an ordinary result in one walk, where `fitting`, `packing` and `unpacking` take three.

Most results are models or dataclasses of just the annotated classes, with scalars, dates, enums and containers in them.
For those, this gives the same tree and the same copy as the long way. At anything else it gives up, having changed
nothing. What can be known from the annotation alone is worked out once, in a function for each of its parts.
"""

from collections.abc import Callable
from datetime import datetime, time
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from persistence.model.payload import MAX_NESTING
from runner.execution.values.classes import Classes
from runner.execution.values.hooks import awaits_validators, is_validated
from runner.execution.values.leaves import LEAF_TAGS, LEAVES, SCALARS, loses_zone
from runner.execution.values.objects import (
    CORE,
    MEMBER,
    bare_model,
    can_rebuild,
    fill,
    is_bare_model,
    kind_of,
    state_of,
)
from runner.execution.values.packing import is_tagged, unset_bits
from runner.execution.values.shapes import ANY, Form, Shape

Tags = dict[type, str]  # the tag of each class met so far in one value
Take = Callable[[Any, Tags, int], tuple[Any, Any]]  # takes a value and its depth, and gives its tree and a copy


class _Unusual(Exception):
    """The value needs the long way, through `fitting`, `packing` and `unpacking`."""


class Shortcut:
    """The shortcut for one annotation. `exact` is as for `fitting.fit`."""

    def __init__(self, shape: Shape, classes: Classes, *, exact: bool = True) -> None:
        self._classes, self._exact = classes, exact
        self._takers: dict[tuple[Shape, bool], _Takers] = {}
        self._layouts: dict[type, bytes] = {}
        self._top = self._takers_of(shape, vetted=False)

    def pack_and_copy(self, value: Any) -> tuple[bytes, Any] | None:
        """The JSON of what a `Packer` would give, and a copy of the value."""
        tags: Tags = {}
        try:
            tree, copy = self._top[type(value)](value, tags, 0)
            written = to_json(tree, inf_nan_mode="constants")
        except (_Unusual, RecursionError, PydanticSerializationError):
            return None
        if b"NaN" in written or b"Infinity" in written:  # cheaper than a look at each float
            return None
        layouts = b',"layouts":[%b]' % b",".join(map(self._layouts.__getitem__, tags)) if tags else b""
        return b'{"tree":%b%b}' % (written, layouts), copy

    def _takers_of(self, shape: Shape, vetted: bool) -> "_Takers":
        """`vetted` says that a model has validated the values."""
        return self._takers.setdefault((shape, vetted), _Takers(shape, lambda cls: self._taker(cls, shape, vetted)))

    def _taker(self, cls: type, shape: Shape, vetted: bool) -> Take:
        form = shape.by_class.get(cls) or shape.by_class.get(object)
        if form is None or (form.validators and not vetted):
            raise _Unusual
        if form.is_untyped and not self._exact and cls not in (*SCALARS, list, dict):
            raise _Unusual
        take = self._unchecked_taker(cls, form, vetted)

        def checked(value: Any, tags: Tags, depth: int) -> tuple[Any, Any]:
            if not form.allows(value):
                raise _Unusual
            return take(value, tags, depth)

        return take if form.unconstrained else checked

    def _unchecked_taker(self, cls: type, form: Form, vetted: bool) -> Take:
        if form.is_record and not issubclass(cls, tuple) and can_rebuild(cls) and not awaits_validators(cls):
            return self._record(form, vetted or is_validated(cls))
        if cls in SCALARS:
            return lambda value, tags, depth: (value, value)
        if cls in (list, tuple):
            return self._sequence(form, vetted)
        if cls is dict:
            return self._dict(form, vetted)
        if cls in LEAF_TAGS and cls is not bytearray:
            return _leaf(LEAF_TAGS[cls])
        if cls is form.cls and kind_of(cls) == "enum":
            self._layouts[cls] = to_json(self._classes.layout(cls, [CORE, MEMBER]))
            return _member
        raise _Unusual

    def _record(self, form: Form, vetted: bool) -> Take:
        cls, names = form.cls, list(form.fields)
        inside = {name: self._takers_of(field.shape, vetted) for name, field in form.fields.items()}
        fields = [(i, name, takers.as_they_are, takers) for i, (name, takers) in enumerate(inside.items(), 2)]
        is_model, is_bare = issubclass(cls, BaseModel), is_bare_model(cls)
        self._layouts[cls] = to_json(self._classes.layout(cls, names))

        def take(value: Any, tags: Tags, depth: int) -> tuple[Any, Any]:
            is_simple = is_bare and not (value.__pydantic_extra__ or value.__pydantic_private__)
            state = value.__dict__.copy() if is_simple else state_of(value)
            if list(state) != names or depth >= MAX_NESTING:
                raise _Unusual
            tree: list[Any] = [None, 0, *state.values()]
            for i, name, as_they_are, takers in fields:
                if type(item := tree[i]) not in as_they_are:
                    tree[i], state[name] = takers[type(item)](item, tags, depth + 1)
            tree[0] = tags.get(cls) or tags.setdefault(cls, f"~{len(tags)}")
            if is_model and not value.__pydantic_fields_set__.issuperset(names):
                tree[1] = unset_bits(value, state)
            if is_simple:
                return tree, bare_model(cls, state, value.__pydantic_fields_set__.copy())
            return tree, fill(
                object.__new__(cls), state, [name for i, name in enumerate(names) if not tree[1] >> i & 1]
            )

        return take

    def _sequence(self, form: Form, vetted: bool) -> Take:
        inside = {shape: self._takers_of(shape, vetted) for shape in (ANY, *form.arguments)}

        def take(value: Any, tags: Tags, depth: int) -> tuple[Any, Any]:
            if (shapes := form.items(len(value))) is None or depth >= MAX_NESTING:
                raise _Unusual
            trees, copy = list(value), list(value)
            for i, item in enumerate(value):
                if type(item) not in (takers := inside[shapes[i]]).as_they_are:
                    trees[i], copy[i] = takers[type(item)](item, tags, depth + 1)
            if type(value) is tuple:
                return ["~tuple", *trees], tuple(copy)
            return ["~list", *trees] if is_tagged(trees) else trees, copy

        return take

    def _dict(self, form: Form, vetted: bool) -> Take:
        shapes = (ANY, *form.arguments, *(field.shape for field in form.fields.values()))
        inside = {shape: self._takers_of(shape, vetted) for shape in shapes}

        def take(value: Any, tags: Tags, depth: int) -> tuple[Any, Any]:
            if (pairs := form.pairs(value)) is None or depth >= MAX_NESTING:
                raise _Unusual
            trees, copy = value.copy(), value.copy()
            for (key, item), key_shape, shape in zip(value.items(), *pairs, strict=True):
                if type(key) is not str or str not in key_shape.scalars:
                    raise _Unusual
                if type(item) not in (takers := inside[shape]).as_they_are:
                    trees[key], copy[key] = takers[type(item)](item, tags, depth + 1)
            return trees, copy

        return take


class _Takers(dict[type, Take]):
    """For one annotation, the function for each class of value. It is made when the first such value is met."""

    def __init__(self, shape: Shape, make: Callable[[type], Take]) -> None:
        self.as_they_are, self._make = shape.scalars, make

    def __missing__(self, cls: type) -> Take:
        return self.setdefault(cls, self._make(cls))


def _leaf(tag: str) -> Take:
    to_row, has_zone = LEAVES[tag].to_row, LEAVES[tag].cls in (datetime, time)

    def take(value: Any, tags: Tags, depth: int) -> tuple[Any, Any]:
        if has_zone and loses_zone(value):
            raise _Unusual
        return [tag, *to_row(value)], value

    return take


def _member(value: Any, tags: Tags, depth: int) -> tuple[Any, Any]:
    if type(value._value_) not in (str, int):
        raise _Unusual
    return [tags.setdefault(type(value), f"~{len(tags)}"), 0, value._value_, value._name_], value
