"""What a step changed in its arguments, so that a replay, which skips the step, can make the same changes.

Before the step runs, a `Watch` takes a shallow copy of each mutable object in the arguments. Afterwards, each object
that differs from its copy gives one *edit*, and an argument's edits are its *patch*. A patch refers to the objects that
were there before the step by their *paths* at that time. That is how a replay finds them, and why an object that was
only moved keeps its identity, also from one argument to another.
"""

from collections import UserDict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from operator import is_
from typing import Any, Self

from persistence.model import payload
from persistence.model.digests import digest
from runner.execution.values.attributes import OBJECT_LEVELS, is_ordinary, is_plain
from runner.execution.values.classes import Classes
from runner.execution.values.leaves import LEAF_TAGS, SCALARS
from runner.execution.values.objects import drop, fields_set, kind_of, per_class, put, state_of
from runner.execution.values.packing import Packer, Unpackable
from runner.execution.values.shapes import Shape, Unfit, shape_of
from runner.execution.values.unpacking import unpack

# A method's `self` may hold a whole cache, so only this much of it is copied.
MAX_OBJECT_PARTS = 10_000
MAX_ATTRIBUTE_PARTS = 2000

_ABSENT: Any = object()

Edit = dict[str, Any]
Actions = list[Callable[[], object]]


@dataclass(slots=True)
class _Seen:
    """One mutable object inside a watched argument, and what it held before the step."""

    obj: Any
    kind: str  # "items", "mapping", "set", "record", or "object" for an ordinary class, which counts only in `self`
    parent: "_Seen | None"
    key: Any  # in the parent
    level: int = 0  # how many ordinary objects deep in `self`. If not 0, changes are noticed but never restored.
    before: Any = None  # a shallow copy of the content, or only its length if it was too large
    given: frozenset[str] | None = None  # a model's `model_fields_set`

    def path(self) -> list[Any]:
        return [*self.parent.path(), self.key] if self.parent else []

    def attribute(self) -> str:
        """The name of the trait of `self` that this object is a part of. Empty for `self`."""
        if (parent := self.parent) is None:
            return "" if self.kind in ("object", "record") else "value"
        return parent.name_of(self.key) if parent.has_traits() else parent.attribute()

    def has_traits(self) -> bool:
        """Whether each of the object's attributes is a trait of its own."""
        return self.kind == "object" and self.parent.has_traits() if self.parent else self.kind in ("object", "record")

    def is_within(self, ids: Collection[int]) -> bool:
        return id(self.obj) in ids or (self.parent is not None and self.parent.is_within(ids))

    def name_of(self, key: str) -> str:
        return f"{self.attribute()}.{key.lstrip('+-')}".removeprefix(".")


class Watch:
    def __init__(self, arguments: Mapping[str, Any], annotations: Mapping[str, Any] | None = None) -> None:
        """Without a parameter's annotation, a patch can hold a local class only if the argument already has one."""
        self._annotations = annotations or {}
        self._seen: dict[str, dict[int, _Seen]] = {}
        for name, value in arguments.items():
            if type(value) not in SCALARS and _kind(type(value)):
                self._seen[name] = _survey(value)

    @classmethod
    def of_attributes(cls, obj: object) -> Self:
        """Watch the data in a method's `self`. Its patch has the name "self"."""
        watch = cls({})
        with suppress(Exception):
            if not isinstance(obj, type) and kind_of(type(obj)) in ("record", "builtin", "other"):
                watch._seen["self"] = _survey(obj, MAX_OBJECT_PARTS, MAX_ATTRIBUTE_PARTS, OBJECT_LEVELS)
        return watch

    def changed_attributes(self) -> dict[str, bool]:
        """The trait name of each attribute of `self` that has changed, with whether the patch restores it.

        A client that the step has made is not data, and so is not restored.
        """
        names: dict[str, bool] = {}
        for one in self._seen.get("self", {}).values():
            try:
                if not _may_differ(one):
                    continue
                if one.has_traits():
                    now = state_of(one.obj)
                    for key in filter(partial(_is_watched_key, one), _changed_keys(one.before, now)):
                        names[one.name_of(key)] = not one.level and is_plain(type(now.get(key)))
                else:
                    names[one.attribute()] = not one.level
            except Exception:  # another thread is changing it
                names[one.attribute()] = False
        return names

    def has_patch(self) -> bool:
        """Whether `changes` would give a patch for `self`, without the work of making it."""
        try:
            return any(not one.level and _may_differ(one) and _edit(one) for one in self._seen["self"].values())
        except Exception:
            return True

    def has_changed_any(self, name: str, ids: Collection[int]) -> bool:
        """Whether an argument has changed in or below one of the objects with these ids."""
        seen = self._seen.get(name, {}).values()
        return any(one.is_within(ids) and _may_differ(one) for one in seen)

    def changes(self, beside: "Watch | None" = None) -> dict[str, Any]:
        """The patch of each argument that has changed, in JSON's types, or None where the change cannot be stored.

        A patch may refer to objects of the other arguments, and of those that `beside` watches.
        """
        patches: dict[str, Any] = {}
        reported: set[int] = set()  # an object in two arguments is to be changed once
        for name, seen in self._seen.items():
            try:
                changed = [
                    one for key, one in seen.items() if not one.level and _may_differ(one) and key not in reported
                ]
                reported.update(id(one.obj) for one in changed)
                if edits := list(filter(None, map(_edit, changed))):
                    everything = self._seen | beside._seen if beside else self._seen
                    patches[name] = _patch(edits, name, everything, self._annotations.get(name, Any))
            except Exception:
                patches[name] = None
        return patches


def restore(arguments: Mapping[str, Any], patches: Mapping[str, Any], annotations: Mapping[str, Any]) -> list[str]:
    """Apply the patches. Returns the names of the arguments that are left alone, because their patches do not fit."""
    # Every path is followed before anything moves, since a patch may refer to another argument.
    plans = {name: _plan_patch(arguments, name, patch, annotations.get(name, Any)) for name, patch in patches.items()}
    for actions in plans.values():
        for action in actions or ():
            action()
    return [name for name, actions in plans.items() if actions is None]


def _plan_patch(arguments: Mapping[str, Any], name: str, patch: Any, annotation: Any) -> Actions | None:
    try:
        classes = _classes(lambda: _survey(arguments[name]).values(), annotation)
        known = [_follow(arguments[root], path) for root, *path in unpack(patch["paths"], classes)[0]]
        edits, losses = unpack(patch["edits"], classes, known)
        return None if losses else [action for edit in edits for action in _plan(edit)]
    except Exception:
        return None


@per_class
def _kind(cls: type) -> str | None:
    """How instances hold other values, or None if they are not watched."""
    for kind, bases in ("mapping", (dict, UserDict)), ("items", (list, tuple, deque, bytearray)), ("set", (set,)):
        if issubclass(cls, bases):
            return kind
    return "record" if kind_of(cls) == "record" else None


def _content(obj: Any, kind: str) -> Any:
    if kind == "mapping":
        return obj.copy() if type(obj) is dict else dict(obj.items())
    if kind == "items":
        return bytes(obj) if isinstance(obj, bytearray) else list(obj)
    return set(obj) if kind == "set" else state_of(obj)


def _survey(root: Any, allowance: float = inf, largest: float = inf, levels: int = 0) -> dict[int, _Seen]:
    """The mutable objects in `root` by `id`, nearest first, each with a copy of its content."""
    found = [_Seen(root, _kind(type(root)) or "object", None, None)]
    seen = {id(root): found[0]}
    for one in found:
        obj, kind = one.obj, one.kind
        if kind == "record":
            one.given = None if (given := fields_set(obj)) is None else frozenset(given)
        elif kind != "object" and (len(obj) > largest or len(obj) > allowance):
            one.before = len(obj)
            continue
        one.before = before = _content(obj, kind)
        allowance -= len(before)
        if type(before) is dict and SCALARS.issuperset(map(type, before.values())):
            continue  # a flat dict, such as a message or a row, of which there may be thousands
        if kind != "set" and type(before) is not bytes and allowance > 0:
            for key, item in enumerate(before) if kind == "items" else before.items():
                if type(item) in SCALARS or id(item) in seen or (one.level and not _is_watched_key(one, key)):
                    continue
                if inner := _kind(type(item)):
                    found.append(seen.setdefault(id(item), _Seen(item, inner, one, key, one.level)))
                elif one.level < levels and not is_plain(type(item)) and is_ordinary(type(item)):
                    found.append(seen.setdefault(id(item), _Seen(item, "object", one, key, one.level + 1)))
    return seen


def _is_watched_key(one: _Seen, key: Any) -> bool:
    """False for the private attributes of an object in `self`, which are no traits."""
    return not (one.level and one.kind == "object" and key.startswith("_"))


def _may_differ(one: _Seen) -> bool:
    """Compares by identity, which is quick. So it is also true of content that was replaced by an equal value."""
    now, kind, before = one.obj, one.kind, one.before
    if type(before) is int:
        return len(now) != before
    if kind == "set" or type(before) is bytes:
        return bool(now != before)
    if kind == "items":
        return len(now) != len(before) or not all(map(is_, now, before))
    if kind != "mapping":
        if one.given is not None and one.given != now.model_fields_set:
            return True
        now = state_of(now)
    return [*now] != [*before] or not all(map(is_, now.values(), before.values()))


def _edit(one: _Seen) -> Edit | None:
    if type(before := one.before) is int:
        raise Unpackable("a change in what was too large to copy")
    now = _content(one.obj, one.kind)
    if one.kind == "set":
        edit = {"length": len(before), "add": list(now - before), "discard": list(before - now)}
    else:
        edit = _edit_of_items(before, now) if one.kind == "items" else _edit_of_keys(one, before, now)
    return {"of": one.obj, "class": type(one.obj).__name__, **edit} if edit else None


def _edit_of_items(before: Any, now: Any) -> Edit:
    """The slice that differs, between the common start and the common end. An append costs only what it added."""
    most, start, end = min(len(before), len(now)), 0, 0
    while start < most and _same(before[start], now[start]):
        start += 1
    while end < most - start and _same(before[-1 - end], now[-1 - end]):
        end += 1
    if len(before) == len(now) == start:
        return {}
    return {"length": len(before), "from": start, "to": len(before) - end, "put": now[start : len(now) - end]}


def _edit_of_keys(one: _Seen, before: dict[Any, Any], now: dict[Any, Any]) -> Edit:
    """A row for each key that changed: the key, a fingerprint of its old value, and its new value if any."""
    keys = _changed_keys(before, now)
    if one.kind == "object":  # a client that a method makes on first use is made again when it is needed
        keys = [key for key in keys if is_plain(type(now.get(key, before.get(key))))]
    rows = [[key, _fingerprint(before.get(key, _ABSENT)), *([now[key]] if key in now else [])] for key in keys]
    edit: Edit = {"keys": rows} if rows else {}
    if one.kind == "mapping" and list(now) != [key for key in before | now if key in now]:
        edit["order"] = list(now)
    if one.given is not None and one.given != one.obj.model_fields_set:
        edit["given"] = sorted(one.obj.model_fields_set)
    return edit


def _changed_keys(before: dict[Any, Any], now: dict[Any, Any]) -> list[Any]:
    return [key for key in before | now if not _same(before.get(key, _ABSENT), now.get(key, _ABSENT))]


def _same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in (str, int, bytes) and one == other)


def _fingerprint(value: Any) -> str:
    """A fingerprint by which a replay checks that it has the value that the step replaced.

    Without that check, a counter that has since gone on would be set back.
    """
    if value is _ABSENT:
        return ""
    cls = type(value)
    return digest(repr(value))[:6] if cls in SCALARS or cls in LEAF_TAGS or kind_of(cls) == "enum" else "?"


def _patch(edits: list[Edit], name: str, seen: dict[str, dict[int, _Seen]], annotation: Any) -> dict[str, Any]:
    numbers: dict[int, int] = {}
    paths: list[list[Any]] = []

    def refer(value: Any) -> list[Any] | None:
        if (key := id(value)) not in numbers:
            if type(value) in SCALARS or not (root := next((one for one in (name, *seen) if key in seen[one]), None)):
                return None
            numbers[key] = len(paths)
            paths.append([root, *seen[root][key].path()])
        return ["~known", numbers[key]]

    classes = _classes(seen[name].values, annotation)
    patch = {"edits": Packer(classes, refer=refer).pack(edits)}
    patch["paths"] = Packer(classes).pack(paths)
    payload.encode(patch, "The change")  # raises if it is too large
    return patch


def _classes(seen: Callable[[], Iterable[_Seen]], annotation: Any) -> Classes:
    """The classes of the annotation, and those of what the value held before the step."""

    def shapes() -> list[Shape]:
        live: dict[type, None] = {}
        for one in seen():
            if type(one.before) is not int:
                items = [*one.before, *one.before.values()] if isinstance(one.before, dict) else one.before
                live |= dict.fromkeys((type(one.obj), *map(type, items)))
        return [shape_of(annotation), *(shape_of(cls) for cls in live if kind_of(cls) != "other")]

    return Classes(shapes)


def _follow(value: Any, path: list[Any]) -> Any:
    for key in path:
        kind = _kind(type(value))
        if kind == "mapping" and key not in value:  # a defaultdict would make it
            raise KeyError(key)
        value = value[key] if kind in ("mapping", "items") else state_of(value)[key]
    return value


def _plan(edit: Edit) -> Actions:
    """The actions that make one edit. There are none if the object already has it, as from an earlier attempt."""
    obj = edit["of"]
    if type(obj).__name__ != edit["class"]:
        raise Unfit
    kind = _kind(type(obj)) or "object"
    if kind == "set":
        return _plan_for_set(obj, edit)
    return _plan_for_items(obj, edit) if kind == "items" else _plan_for_keys(obj, kind, edit)


def _plan_for_set(obj: set[Any], edit: Edit) -> Actions:
    add, discard = set(edit["add"]), set(edit["discard"])
    if add <= obj and obj.isdisjoint(discard):
        return []
    if len(obj) != edit["length"] or not discard <= obj:
        raise Unfit
    return [partial(obj.difference_update, discard), partial(obj.update, add)]


def _plan_for_items(obj: Any, edit: Edit) -> Actions:
    items, start, stop, old = list(edit["put"]), edit["from"], edit["to"], list(obj)
    if len(old) == edit["length"]:
        return [obj.clear, partial(obj.extend, [*old[:start], *items, *old[stop:]])]
    if items and len(old) == edit["length"] - (stop - start) + len(items) and old[start : start + len(items)] == items:
        return []
    raise Unfit


def _plan_for_keys(obj: Any, kind: str, edit: Edit) -> Actions:
    content = _content(obj, kind)
    assign = obj.__setitem__ if kind == "mapping" else partial(put, obj)
    delete = obj.__delitem__ if kind == "mapping" else partial(drop, obj)
    actions: Actions = []
    for key, fingerprint, *values in edit.get("keys", ()):
        old, new = content.get(key, _ABSENT), values[0] if values else _ABSENT
        if _fingerprint(old) == fingerprint:
            actions.append(partial(delete, key) if new is _ABSENT else partial(assign, key, new))
            content[key] = new
        elif type(old) is not type(new) or old != new:
            raise Unfit
    if "order" in edit:
        if set(edit["order"]) != {key for key, item in content.items() if item is not _ABSENT}:
            raise Unfit
        actions += [partial(_move_to_end, obj, key) for key in edit["order"]]
    if "given" in edit:
        actions += obj.model_fields_set.clear, partial(obj.model_fields_set.update, edit["given"])
    return actions


def _move_to_end(mapping: Any, key: Any) -> None:
    mapping[key] = mapping.pop(key)
