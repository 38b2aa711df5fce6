"""The *traits* of an object or a closure: a short digest of each piece of plain data in it.

A method's `self` is not stored with a step's arguments, and may hold anything. Its traits still tell one object from
another. They are equal in every process, and only a bounded part of a large value is read.
"""

import dis
import inspect
import sys
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import islice
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from runner.execution.values.leaves import LEAF_TAGS, LEAVES, SCALARS
from runner.execution.values.objects import core_of, kind_of, per_class, state_of

MAX_TRAITS = 200
MAX_PARTS = 500  # of one attribute
MAX_CHARACTERS = 32_768  # of one attribute's strings
OBJECT_LEVELS = 2
MAX_DEPTH = 12

_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_SIGNS_OF_A_CLIENT = ("__call__", "__enter__", "__aenter__", "close", "aclose")


def traits_of(obj: object) -> dict[str, str]:
    traits: dict[str, str] = {}
    with suppress(Exception):
        if issubclass(type(obj), type):
            return traits
        kind = kind_of(type(obj))
        if kind not in ("record", "other"):
            _add(traits, "value", obj)
        if kind in ("record", "other", "builtin"):
            _add_attributes(traits, state_of(obj), "", OBJECT_LEVELS)
    return traits


def closure_traits(fn: Callable[..., Any]) -> dict[str, str]:
    """The traits of the constants in a function's closure."""
    return _closure(fn, _is_constant)


def closure_hints(fn: Callable[..., Any]) -> dict[str, str]:
    """The traits of a closure's other data, which may be what the function works on, or only a log or a cache."""
    return _closure(fn, lambda value: not _is_constant(value) and _is_telling(type(value)))


def shared_by(functions: Sequence[Callable[..., Any]]) -> frozenset[int]:
    """The ids of the values that more than one of the functions has captured, or names as a global."""
    repeats, users = Counter(map(id, functions)), Counter[int]()
    for key, fn in {id(fn): fn for fn in functions}.items():
        values = [*_captured(fn).values(), getattr(fn, "__self__", fn), *getattr(fn, "keywords", {}).values()]
        if isinstance(fn, FunctionType):
            values += (*(fn.__defaults__ or ()), *map(fn.__globals__.get, fn.__code__.co_names))
        users.update(dict.fromkeys(map(id, values), repeats[key]))
    return frozenset(key for key, count in users.items() if count > 1)


def _closure(fn: Callable[..., Any], counts: Callable[[Any], bool]) -> dict[str, str]:
    traits: dict[str, str] = {}
    with suppress(Exception):
        for name, value in _captured(fn).items():
            if counts(value):
                is_named = issubclass(type(value), type | FunctionType)
                _add(traits, name, value.__name__ if is_named else value if is_plain(type(value)) else traits_of(value))
    return traits


def _captured(fn: Any) -> dict[str, Any]:
    """What a callable holds: a closure's variables, a partial's positional arguments, or an object's attributes."""
    found: dict[str, Any] = {}
    with suppress(Exception):
        inner = inspect.unwrap(getattr(fn, "__func__", fn), stop=lambda one: isinstance(one, partial))
        if isinstance(inner, partial):
            given = {f"argument {number}": value for number, value in enumerate(inner.args, 1)}
            owner = {"the method's object": inner.func.__self__} if inspect.ismethod(inner.func) else {}
            return _captured(inner.func) | owner | given
        if not hasattr(inner, "__code__"):
            return {"the callable's attributes": state_of(inner)}
        for name, cell in zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is still empty
                if name != "__class__" and name not in _assigned(inner.__code__):  # super() captures the class
                    found[name] = cell.cell_contents
    return found


def _is_telling(cls: type) -> bool:
    return is_plain(cls) or is_ordinary(cls) or cls is FunctionType


def is_plain(cls: type) -> bool:
    """Whether instances are data, as far as their class tells."""
    return cls in SCALARS or cls in LEAF_TAGS or kind_of(cls) != "other"


def _add_attributes(traits: dict[str, str], state: dict[str, Any], prefix: str, levels: int) -> None:
    nested = {}
    for key, value in islice(state.items(), MAX_TRAITS):
        name = key.lstrip("+-")
        if len(traits) >= MAX_TRAITS or (prefix and name.startswith("_")):
            continue
        if is_plain(type(value)):
            _add(traits, prefix + name, value)
        elif levels and is_ordinary(type(value)):
            nested[name] = value
    for name, value in nested.items():  # last, so that they cannot crowd out the object's own attributes
        if len(traits) < MAX_TRAITS:
            _add_attributes(traits, state_of(value), f"{prefix}{name}.", levels - 1)


def _add(traits: dict[str, str], name: str, value: Any) -> None:
    try:
        text = _Reader().read(value, 0, OBJECT_LEVELS)
    except Exception:  # another thread may be changing the value
        return
    traits[name] = blake2b(text.encode(errors="backslashreplace"), digest_size=6).hexdigest()


class _Reader:
    """Describes a value as text, reading no more than so many parts and characters."""

    def __init__(self, parts: int = MAX_PARTS, characters: int = MAX_CHARACTERS) -> None:
        self._parts, self._characters = parts, characters

    def read(self, value: Any, depth: int, levels: int) -> str:
        cls = type(value)
        self._parts -= 1
        if cls is str and len(value) <= 128:  # a fast path for short text, with the same result as the next branch
            self._characters -= len(value)
            return f"{len(value)}{value!r}"
        if cls in (str, bytes, bytearray):
            half = max(self._characters // 2, 64)
            self._characters -= min(len(value), 2 * half)
            return f"{len(value)}{value if len(value) <= 2 * half else value[:half] + value[-half:]!r}"
        if cls in SCALARS:
            return hex(value) if cls is int else repr(value)
        if cls in LEAF_TAGS:
            return f"{cls.__name__}{LEAVES[LEAF_TAGS[cls]].to_row(value)}"
        if depth >= MAX_DEPTH:
            return "..."
        kind = kind_of(cls)
        if kind == "record" or (kind == "other" and levels and is_ordinary(cls)):
            public = {name: item for name, item in islice(state_of(value).items(), MAX_TRAITS) if name[0] not in "_-"}
            return cls.__name__ + self._container(public, dict, depth + 1, levels - (kind == "other"))
        if base := next((base for base in _CONTAINERS if kind == "builtin" and issubclass(cls, base)), None):
            return self._container(value, base, depth + 1, levels)
        if issubclass(cls, type):
            return str(value.__name__)
        return "?" if kind == "other" else cls.__name__ + self.read(core_of(value), depth + 1, levels)

    def _container(self, value: Any, base: Any, depth: int, levels: int) -> str:
        count, parts = base.__len__(value), []
        if base in (list, tuple, deque):
            head = min(count, max(self._parts, 0) // 2)
            tail = islice(base.__reversed__(value) if base is not tuple else reversed(value), min(count - head, head))
            for item in (*islice(base.__iter__(value), head), *tail):
                if self._parts > 0:
                    parts.append(self.read(item, depth, levels))
        elif 0 < count <= self._parts:
            # The order of a set, or of a dict made from one, differs between processes. So each item gets the same
            # allowance, and if there are too many for that, only their number counts.
            share = self._parts // count, self._characters // count
            for item in dict.items(value) if base is dict else base.__iter__(value):
                reader = _Reader(*share)
                parts.append("=".join(reader.read(one, depth, levels) for one in (item if base is dict else [item])))
                self._parts -= share[0] - reader._parts
                self._characters -= share[1] - reader._characters
            parts.sort()
        return f"{base.__name__}{count}({','.join(parts)})"


@per_class
def is_ordinary(cls: type) -> bool:
    """False for clients, locks, threads, loggers, functions and mocks, whose attributes are not about the work."""
    if cls is SimpleNamespace:
        return True
    return not any(
        any(sign in vars(base) for sign in _SIGNS_OF_A_CLIENT)
        or (base.__module__.partition(".")[0] in sys.stdlib_module_names and base.__module__ not in ("abc", "typing"))
        for base in cls.__mro__[:-1]
    )


def _is_constant(value: Any) -> bool:
    cls = type(value)
    if issubclass(cls, type):
        return True
    if cls in (tuple, frozenset):
        return all(type(item) not in (tuple, frozenset) and _is_constant(item) for item in islice(value, MAX_PARTS))
    return (
        cls in SCALARS or (cls in LEAF_TAGS and cls is not bytearray) or kind_of(cls) in ("enum", "written", "secret")
    )


@lru_cache(maxsize=1024)
def _assigned(code: CodeType) -> frozenset[str]:
    """The variables of its closure that a function, or a function inside it, assigns."""
    own = {one.argval for one in dis.get_instructions(code) if one.opname in ("STORE_DEREF", "DELETE_DEREF")}
    inner = (_assigned(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(own.union(*inner).intersection(code.co_freevars))
