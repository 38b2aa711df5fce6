"""Brings the stored state of a record up to date, after a deploy has changed the fields of its class.

A field that still fits keeps its stored value, so that no validator sees a value twice. Each of the others is taken
from an instance that the class validates from the stored data, which lets its aliases and validators fill a new field
from an old one. Those validators do see stored values, which they may have made themselves. Where that could matter,
the value comes with a warning.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import or_
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from runner.execution.values.classes import Layout, bare
from runner.execution.values.fitting import as_data, convert, fits
from runner.execution.values.hooks import config_of, hooks_of
from runner.execution.values.objects import EXTRA, PRIVATE, alike, is_root_model, state_of
from runner.execution.values.shapes import Field, Unfit, fields_of, shape_of

State = dict[str, Any]
Lose = Callable[[str], object]  # takes a warning about a changed value, as the end of a sentence

_WAIT = "Deploy this once such runs have ended."
REVALIDATED = f"and a validator changed the stored value, perhaps for the second time. {_WAIT}"
# `Codec.settle` drops a warning with this ending if it can store the new value, which later passes then get.
DRAWN = "which gets a new value in each pass. Give it a plain default."


def member_of(cls: Any, name: str | None, value: Any, lose: Lose) -> Any:
    """The member of an enum or a flag, by its name if a deploy has given its value to another."""
    with suppress(ValueError):
        if (member := cls(value))._name_ == name:
            return member
    with suppress(KeyError):
        return reduce(or_, (cls[part] for part in str(name).split("|")))
    member = cls(value)
    if type(value) is not str:  # a text keeps its meaning, but a number may have been reused
        lose(f"holds {cls.__name__}.{name}, which is gone, so it comes back as {member!r}. Keep the member.")
    return member


def altered(old: Any, new: Any) -> bool:
    """Whether validation did more to a stored value than give it another type."""
    if old is new:
        return False
    with suppress(Exception):
        if isinstance(new, set | frozenset):
            return not all(any(not altered(one, other) for one in old) for other in new.difference(old))
        old, new = as_data(old), as_data(new)
        if isinstance(old, dict) and isinstance(new, dict):
            return any(altered(old[key], new[key]) for key in old.keys() & new.keys())
        if isinstance(old, list) and isinstance(new, list):
            return len(old) != len(new) or any(map(altered, old, new))
        return bool(old != new and convert(old, shape_of(type(new))) != new)
    return False  # plain conversion failed, so `new` came from a validator that was written for the old type


def migrate(cls: type, layout: Layout, stored: dict[str, Any], dumped: Any, lose: Lose) -> dict[str, Any]:
    """The stored state of a record, brought up to date for `cls`.

    `dumped` is the record as pydantic wrote it, if some of its state could not be stored otherwise.
    """
    fields, digests, aliases = fields_of(cls), layout.get("fields", {}), layout.get("aliases", {})
    is_model = issubclass(cls, BaseModel)
    state, removed = {}, {}
    for key, value in stored.items():
        name = key.removeprefix(EXTRA)
        if name in fields and (name == key or name not in stored):  # an extra field may have been declared since
            state[name] = value
        elif key in digests or (key != name and not is_model):
            removed[aliases.get(key, name)] = value
        else:
            state[key] = value
    removed = {name: value for name, value in removed.items() if name[0] != PRIVATE}

    stale = [name for name, field in fields.items() if not _still_fits(state, name, field, digests)]
    made = _made_anew(cls, state | removed, dumped) if stale or dumped is not None else {}
    before = state.copy()
    for name in stale:
        try:
            state[name] = made[name] if name in made else _converted_or_default(state, name, fields[name])
        except Unfit as error:
            raise Unfit(f"{name}: {error}") from None
    if dumped is None:
        for name in stale:
            if name in before and altered(before[name], state[name]):
                lose(f"has another type in {cls.__name__}.{name}, {REVALIDATED}")
        _check_added(cls, before, {name: state[name] for name in stale if name not in before}, removed, made, lose)
    state = {name: state[name] for name in fields} | made | state

    if removed and not made and bare(layout["classes"][0]) == cls.__name__:
        if config_of(cls).get("extra") == "forbid":
            raise Unfit(f"{next(iter(removed))}: Extra inputs are not permitted")
        if config_of(cls).get("extra") == "allow" and is_model:
            state |= {EXTRA + name: value for name, value in removed.items()}
    return {name: value for name, value in state.items() if value is not PydanticUndefined}


def _check_added(cls: type, kept: State, added: State, removed: State, made: State, lose: Lose) -> None:
    """Warn of each added field whose value may be wrong. `made` is the state that the `added` were taken from."""
    hooks, fields = hooks_of(cls), fields_of(cls)
    lost = [name for name, old in removed.items() if not any(_carries(old, new) for new in added.values())]
    for name, value in added.items():
        field, where = fields[name], f"{cls.__name__}.{name.removeprefix(PRIVATE)}"
        is_default = not field.required and (field.draws or alike(value, _converted_or_default(kept, name, field)))
        is_derived = hooks.after or not (is_default or any(_carries(old, value) for old in removed.values()))
        if lost and name[0] != PRIVATE and (is_default or name in hooks.converted):
            lose(f"has the field {lost[0]}, and not {where}. If that is its new name, give it a validation alias.")
        elif is_derived and any(altered(kept[one], made[one]) for one in kept.keys() & made):
            lose(f"lacks {where}, which validators may have filled from values that they had changed already. {_WAIT}")
        elif field.draws:
            lose(f"lacks {where}, {DRAWN}")


def _carries(old: Any, new: Any) -> bool:
    """Whether `new` is `old`, converted to another type at most."""
    with suppress(Exception):
        return bool(convert(old, shape_of(type(new))) == new)
    return False


def _still_fits(state: dict[str, Any], name: str, field: Field, digests: dict[str, str]) -> bool:
    """Whether the state has a value for the field that still fits it."""
    return name in state and (digests.get(name) == field.shape.digest or fits(state[name], field.shape))


def _made_anew(cls: type, state: dict[str, Any], dumped: Any) -> dict[str, Any]:
    """The state of the instance that validation makes of the stored data, or nothing if it makes none."""
    with suppress(Exception):
        if dumped is not None:
            return state_of(shape_of(cls).undump(dumped))
        # A copy, since a validator may change in place what it is given.
        data = deepcopy({name.removeprefix(EXTRA): value for name, value in state.items() if name[0] != PRIVATE})
        return state_of(shape_of(cls).validate(data["root"] if is_root_model(cls) else data, by_name=True))
    return {}


def _converted_or_default(state: dict[str, Any], name: str, field: Field) -> Any:
    if name in state:
        return convert(state[name], field.shape, by_name=True)
    if field.required:
        raise Unfit("Field required")
    if field.factory is None:
        return deepcopy(field.default)
    try:
        return field.factory()
    except TypeError:  # pydantic's factories may take the other fields
        return field.factory(state)
