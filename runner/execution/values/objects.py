"""Takes objects apart and puts them together, with no constructor, validator or property of theirs called.

An object's *state* is one flat dict. An attribute is there under its name, and a model's extra fields and private
attributes under theirs with a prefix. What an object wraps, such as an enum's value or the text of a subclass of `str`,
is its *core*.
"""

import dataclasses
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from types import MemberDescriptorType
from typing import Any, NamedTuple, TypeVar

from pydantic import AnyUrl, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import MultiHostUrl, Url

T = TypeVar("T")

CORE, EXTRA, PRIVATE = "", "+", "-"
MEMBER = "_name_"  # in the state of an enum's member
SECRETS = (Secret, SecretStr, SecretBytes)
SECRET_MASK = "**********"  # as pydantic writes a secret
# An instance of these classes can be made again from its `str`.
WRITTEN = (PurePath, AnyUrl, Url, MultiHostUrl, IPv4Address, IPv6Address, IPv4Network, IPv6Network)

_set = object.__setattr__
_set_dict, _set_fields_set, _set_extra, _set_private = (
    vars(BaseModel)[name].__set__
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)
_IMMUTABLE = (str, int, float, bytes, Decimal, tuple, frozenset)
_MUTABLE = (OrderedDict, dict, list, set, deque)
BUILTINS = _IMMUTABLE + _MUTABLE
_WITHOUT_SUBCLASS_CODE: dict[type, Any] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
}


def per_class(fn: Callable[[Any], T]) -> Callable[[Any], T]:
    """Cache a fact about a class. The cache is bounded, since a program may make classes without end."""
    return lru_cache(maxsize=1024)(fn)


@per_class
def kind_of(cls: type) -> str:
    """How instances are taken apart: "record", "enum", "secret", "written", "builtin" (a subclass) or "other"."""
    if issubclass(cls, Enum):
        return "enum"
    if issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls) or is_named_tuple(cls):
        return "record"
    if issubclass(cls, SECRETS):
        return "secret"
    if issubclass(cls, WRITTEN):
        return "written"
    return "builtin" if issubclass(cls, BUILTINS) else "other"


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_root_model(cls: type) -> bool:
    return RootModel in cls.__mro__


@per_class
def can_rebuild(cls: type) -> bool:
    """False for a class that is written in C, or made from one, and so has state that Python cannot see."""
    try:
        if kind_of(cls) == "builtin":
            around(cls, _builtin_base(cls)())
        elif kind_of(cls) in ("record", "other") and not is_named_tuple(cls):
            object.__new__(cls)
    except TypeError:
        return False
    return not issubclass(cls, Iterator)


def state_of(obj: Any) -> dict[str, Any]:
    """The object's state, without its core and without what a `cached_property` can work out again."""
    storage = _storage(type(obj))
    state: dict[str, Any] = object.__getattribute__(obj, "__dict__").copy() if storage.has_dict else {}
    if not storage.fields.issuperset(state):
        names = (name for name in state if type(name) is str and name[:2] != "__")
        state = {name: state[name] for name in names if name not in storage.cached}
    if storage.positions:
        state = dict(zip(storage.positions, obj, strict=True)) | state
    if storage.slots:
        for name, slot in storage.slots.items():
            with suppress(AttributeError):
                state[name] = slot.__get__(obj)
    if storage.is_model:
        if extra := obj.__pydantic_extra__:
            state.update((EXTRA + name, value) for name, value in extra.items())
        if private := obj.__pydantic_private__:
            state.update((PRIVATE + name, value) for name, value in private.items())
    return state


def fields_set(obj: Any) -> set[str] | None:
    """The fields that a model counts as set, or None for any other object."""
    return obj.__pydantic_fields_set__ if _storage(type(obj)).is_model else None


def core_of(obj: Any) -> Any:
    match kind_of(type(obj)):
        case "enum":
            return obj._value_
        case "secret":
            return obj.get_secret_value()
        case "written":
            return str(obj)
    base = _builtin_base(type(obj))
    return deque(obj, obj.maxlen) if base is deque else _WITHOUT_SUBCLASS_CODE.get(base, base)(obj)


def around(cls: Any, core: Any) -> Any:
    """An instance of `cls` with this core."""
    if kind_of(cls) != "builtin":
        return cls(core)
    base = _builtin_base(cls)
    if base in _IMMUTABLE:
        return base.__new__(cls, core)
    obj = base.__new__(cls)
    base.__init__(obj, core, *([core.maxlen] if base is deque else []))
    return obj


def fill(obj: Any, state: dict[str, Any], given: Collection[str]) -> Any:
    """Give a new instance `state`, which it keeps without a copy. A model counts the fields in `given` as set."""
    storage = _storage(type(obj))
    if storage.is_model:
        if not storage.fields.issuperset(given):
            names = (name.removeprefix(EXTRA) for name in given)
            given = [name for name in names if name in storage.fields or EXTRA + name in state]
        _set(obj, "__pydantic_fields_set__", set(given))
        for holder, is_used in storage.holders:
            _set(obj, holder, {} if is_used else None)
    if state and storage.fields.issuperset(state) and storage.has_dict and not storage.slots:
        _set(obj, "__dict__", state)
    else:
        for name, value in state.items():
            put(obj, name, value)
    return obj


@per_class
def is_bare_model(cls: type) -> bool:
    """Whether a class is a model with no place for anything but its fields."""
    storage = _storage(cls)
    return storage.is_model and not (storage.slots or is_root_model(cls) or any(used for _, used in storage.holders))


def bare_model(cls: type, state: dict[str, Any], given: set[str]) -> Any:
    """An instance with these fields, of which those in `given` count as set. It is several times faster than `fill`."""
    model: Any = object.__new__(cls)
    _set_dict(model, state)
    _set_fields_set(model, given)
    _set_extra(model, None)
    _set_private(model, None)
    return model


def put(obj: Any, name: str, value: Any) -> None:
    storage = _storage(type(obj))
    if name in storage.slots:
        storage.slots[name].__set__(obj, value)
    elif storage.is_model and name[0] in (EXTRA, PRIVATE):
        if getattr(obj, holder := _holder(name)) is None:
            _set(obj, holder, {})
        getattr(obj, holder)[name[1:]] = value
    else:
        vars(obj)[name] = value


def drop(obj: Any, name: str) -> None:
    storage = _storage(type(obj))
    if name in storage.slots:
        storage.slots[name].__delete__(obj)
    elif storage.is_model and name[0] in (EXTRA, PRIVATE):
        del getattr(obj, _holder(name))[name[1:]]
    else:
        del vars(obj)[name]


def alike(one: Any, other: Any) -> bool:
    """Whether two values are indistinguishable, even if their class has no `==`, or an elementwise one.

    Both tests are needed: `repr` shows the classes and time zones that `==` overlooks, but masks secrets.
    """
    text, other_text = (without_addresses(repr(value)) for value in (one, other))
    if type(one) is not type(other) or text != other_text:
        return False
    has_equality = any("__eq__" in vars(base) for base in type(one).__mro__[:-1])
    try:
        return bool(one == other) if has_equality else state_of(one) == state_of(other)
    except Exception:
        return SECRET_MASK not in text  # the equal reprs must decide, unless they mask a secret


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x\w+", "", text)


def _holder(name: str) -> str:
    return "__pydantic_extra__" if name[0] == EXTRA else "__pydantic_private__"


def _builtin_base(cls: type) -> Any:
    return next(base for base in BUILTINS if issubclass(cls, base))


class _Storage(NamedTuple):
    """Where the instances of a class keep their state."""

    slots: dict[str, MemberDescriptorType]
    cached: frozenset[str]  # the names of its cached properties
    fields: frozenset[str]  # of a model or a dataclass
    positions: tuple[str, ...]  # the fields of a NamedTuple
    has_dict: bool
    is_model: bool
    holders: tuple[tuple[str, bool], ...]  # a model's dicts of extra and private values, and whether each is used


@per_class
def _storage(cls: Any) -> _Storage:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    is_model = issubclass(cls, BaseModel)
    holders = {}
    if is_model and not is_root_model(cls):  # a root model has both holders as attributes of its class
        holders = {_holder(EXTRA): cls.model_config.get("extra") == "allow", _holder(PRIVATE): False}
    if is_model and cls.__private_attributes__:
        holders[_holder(PRIVATE)] = True
    return _Storage(
        {name: slot for name, slot in members.items() if type(slot) is MemberDescriptorType and name[:2] != "__"},
        frozenset(name for name, member in members.items() if type(member) is cached_property),
        frozenset(cls.model_fields if is_model else getattr(cls, "__dataclass_fields__", ())),
        cls._fields if is_named_tuple(cls) else (),
        bool(cls.__dictoffset__),
        is_model,
        tuple(holders.items()),
    )
