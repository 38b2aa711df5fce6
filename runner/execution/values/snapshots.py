"""The arguments of a call as JSON values, which identify the call on replay. They are never read back.

A *snapshot* is what pydantic writes, and stored step keys depend on it. It leaves things out: a subclass's fields, an
excluded field, a secret, which class a model has. A *portrait* adds those, for the person who approves a call and to
tell apart two calls whose snapshots are equal.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, get_args, get_type_hints
from uuid import UUID

from pydantic import TypeAdapter

from persistence.errors import InvalidInput
from persistence.model import payload
from persistence.model.digests import canonical, digest, digest_of_json
from recovery.classify.masking import mask
from runner.execution.values.leaves import SCALARS
from runner.execution.values.objects import EXTRA, PRIVATE, SECRET_MASK, SECRETS, is_root_model, kind_of, state_of
from runner.execution.values.shapes import JSON_CONFIG, fields_of

PREVIEW_CHARACTERS = 500
MAX_DESCRIBED = 50  # attributes of a method's object
LONGEST_DESCRIBED = 40  # characters

_NAME_OF_A_SECRET = re.compile(
    r"token|secret|pass(?:w|phrase|code|$)|pwd|cred(?:s|ential)|auth(?!or$|or_)|cookie|bearer|webhook|session_?id"
    r"|conn(?:ection)?_?str|keys?(?:$|_)|(?:^|_)(?:pin|jwt|dsn|pw|pem)$",
    re.I,
)
_DESCRIBED = (str, int, Decimal, UUID, date, Enum)
_ANY: TypeAdapter[Any] = TypeAdapter(Any, config=JSON_CONFIG)
_TEXT = frozenset([str])
_ABSENT: Any = object()

Path = tuple[str | int, ...]


class Portrait(NamedTuple):
    known_by: Any  # the snapshot
    shown: Any  # with every field, and secrets masked; the very same object if that adds nothing
    hidden: str | None  # a digest of what the snapshot leaves out, then `+` and a digest of the secrets, if any


def snapshot(value: Any, what: str) -> Any:
    """A copy of `value` in JSON's types that is equal for equal values, in any process."""
    return _snapshot(value, what, 0, [])


def portray(value: Any, what: str) -> Portrait:
    if type(value) in SCALARS:
        return Portrait(value, value, None)
    objects: list[Any] = []
    known_by = _snapshot(value, what, 0, objects)
    if not objects:
        return Portrait(known_by, known_by, None)
    facts: list[Any] = []
    shown = _show(value, known_by, (), facts, set())
    if not facts:
        return Portrait(known_by, shown, None)
    secrets, rest = ([repr(fact) for fact in facts if (fact[1] == "secret") is wanted] for wanted in (True, False))
    return Portrait(known_by, shown, digest(sorted(rest)) + (f"+{digest(sorted(secrets))}" if secrets else ""))


def without_secrets(hidden: Mapping[str, str]) -> dict[str, str]:
    """The `hidden` digests of some portraits, without the part that covers their secrets."""
    return {name: one.partition("+")[0] for name, one in hidden.items()}


def secrets_in(value: Any) -> list[Any]:
    """The text of each secret in `value`, which its snapshot has masked, with its path."""
    facts: list[Any] = []
    if type(value) not in SCALARS:
        _show(value, _leaf(value), (), facts, set())
    return sorted([repr(path), text] for path, kind, text in facts if kind == "secret")


def loss_in_json(value: Any) -> str | None:
    """What an object would silently lose, if it were written as JSON and validated as its own class again."""
    cls: Any = type(value)
    name = cls.__name__
    if secrets_in(value):
        return f"the secret in a {name} would become asterisks"
    if kind_of(cls) != "record":
        return None
    try:
        again = _adapter_of(cls).validate_json(payload.encode(value, name))
        mine, theirs = portray(value, name).shown, portray(again, name).shown
    except (ValueError, TypeError):  # a receiver with this class would refuse it, which is not silent
        return None
    if mine == theirs:
        return None
    fields = [key for key in mine if mine[key] != theirs.get(key)] if type(mine) is type(theirs) is dict else []
    return f"{', '.join(fields) or 'a part'} of a {name} would not come back as it is, as with an alias or `exclude`"


@lru_cache(maxsize=256)
def _adapter_of(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def classes_in(value: Any, annotation: Any, label: str) -> dict[str, str]:
    """By path, the names of the models, dataclasses and enums in `value` whose class its annotation leaves open."""
    found: dict[str, str] = {}
    _find_classes(value, annotation, label, found, set())
    return found


def describe(obj: Any) -> dict[str, Any]:
    """Enough of a method's object for an approver to tell which one it is.

    Unlike an argument, an attribute was never meant to be stored. So only short public values are shown, and of those
    not any whose name or form suggests a secret.
    """
    described, concealed = {}, _concealed_fields(type(obj))
    for key, item in islice(state_of(obj).items(), MAX_DESCRIBED):
        name = key.removeprefix(EXTRA)
        if name.startswith(("_", PRIVATE)) or name in concealed or not isinstance(item, _DESCRIBED):
            continue
        shown = _leaf(item)
        is_secret = _NAME_OF_A_SECRET.search(name) or (isinstance(shown, str) and _may_be_a_secret(shown))
        described[name] = SECRET_MASK if is_secret else shown
    return described


def _concealed_fields(cls: type) -> set[str]:
    """The fields that the class keeps out of its own `repr` or JSON."""
    fields = getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", {})
    return {name for name, field in fields.items() if not field.repr or getattr(field, "exclude", False)}


def _may_be_a_secret(text: str) -> bool:
    """A long text may be a token, and a URL or a connection string often holds a password."""
    return len(text) > LONGEST_DESCRIBED or "://" in text or "=" in text or mask(text, LONGEST_DESCRIBED) != text


def _find_classes(value: Any, annotation: Any, path: str, found: dict[str, str], seen: set[int]) -> None:
    cls = type(value)
    if cls in SCALARS or id(value) in seen:
        return
    if (kind := kind_of(cls)) in ("record", "enum") and _classes_named_by(annotation) != {cls}:
        found[path] = cls.__name__
    seen.add(id(value))
    if kind == "record":
        state, hints = state_of(value), {}
        with suppress(Exception):
            hints = get_type_hints(cls)
        for name in fields_of(cls):
            _find_classes(state.get(name), hints.get(name), f"{path}.{name}", found, seen)
    elif isinstance(value, Mapping | list | tuple | deque):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            _find_classes(item, annotation, f"{path}[{_as_key(_leaf(key))}]", found, seen)
    seen.remove(id(value))


def _classes_named_by(annotation: Any) -> set[Any]:
    if isinstance(annotation, type) and kind_of(annotation) in ("record", "enum"):
        return {annotation}
    return set().union(*map(_classes_named_by, get_args(annotation)))


def preview(value: Any, text: str | None = None) -> Any:
    """A snapshot, cut short if it is long. A conversation would otherwise be stored again with each model call.

    `text` is `canonical(value)`, if the caller has that.
    """
    shown = str(value) if type(value) in SCALARS else (text := text or canonical(value))
    if len(shown) <= PREVIEW_CHARACTERS:
        return value
    return f"{shown[:PREVIEW_CHARACTERS]}... ({len(shown)} characters, {digest_of_json(text or canonical(value))[:8]})"


def _snapshot(value: Any, what: str, depth: int, objects: list[Any]) -> Any:
    """Each part of `value` that is not plain data is also appended to `objects`."""
    cls = type(value)
    if cls in SCALARS:
        return value
    if depth >= payload.MAX_NESTING:
        raise payload.too_deep(what)
    inner = depth + 1
    if cls is dict and _TEXT.issuperset(map(type, value)) and SCALARS.issuperset(map(type, value.values())):
        return value.copy()
    if cls is dict or (cls is not list and isinstance(value, Mapping)):
        return {
            key if type(key) is str else _as_key(_snapshot(key, what, inner, objects)): (
                item if type(item) in SCALARS else _snapshot(item, what, inner, objects)
            )
            for key, item in value.items()
        }
    if cls is list or isinstance(value, list | tuple):
        return [item if type(item) in SCALARS else _snapshot(item, what, inner, objects) for item in value]
    if isinstance(value, set | frozenset):  # a set's order differs from one process to the next
        return sorted((_snapshot(item, what, inner, objects) for item in value), key=canonical)
    try:
        if isinstance(value, Iterator):
            raise TypeError("reading it would use it up")
        opened = _ANY.dump_python(value)  # opens models and dataclasses, and keeps their sets as sets
        if type(opened) is cls:
            opened = _ANY.dump_python(value, mode="json")
    except (ValueError, TypeError):
        raise InvalidInput(f"{what} holds a {cls.__name__}, which cannot be stored as JSON.") from None
    objects.append(value)
    return _snapshot(opened, what, depth, objects)


def _show(value: Any, known: Any, path: Path, facts: list[Any], around: set[int]) -> Any:
    """Complete `known`, the snapshot of `value`, with what it leaves out. Each addition also goes into `facts`."""
    cls = type(value)
    if cls in SCALARS and cls is type(known) and value == known:
        return known
    if id(value) in around or len(path) >= payload.MAX_NESTING:  # only an excluded field can lead here
        return "..." if known is _ABSENT else known
    if isinstance(value, SECRETS):
        inside: list[Any] = []
        facts.append((path, "secret", canonical(_show(value.get_secret_value(), _ABSENT, path, inside, around))))
        facts += (fact for fact in inside if fact[1] != "value")  # the secret's own fact already covers its values
        return known if known == (masked := _leaf(value)) else masked
    is_record = kind_of(cls) == "record" and not isinstance(value, tuple)
    if is_record or isinstance(value, Enum):
        facts.append((path, "class", cls.__name__.partition("[")[0]))
    if is_record and is_root_model(cls):
        return _show(value.root, known, path, facts, around)
    if is_record or isinstance(value, Mapping | list | tuple | set | frozenset | deque):
        around.add(id(value))
        show = _show_record if is_record else _show_mapping if isinstance(value, Mapping) else _show_items
        shown = show(value, known, path, facts, around)
        around.remove(id(value))
        return known if shown == known else shown
    if (own := _leaf(value)) != known:  # it was left out, or a serializer rewrote it
        facts.append((path, "value", canonical(own)))
    return own if known is _ABSENT else known


def _show_record(value: Any, known: Any, path: Path, facts: list[Any], around: set[int]) -> Any:
    fields = fields_of(type(value))
    shown = dict(known) if isinstance(known, dict) else {}
    for name, item in state_of(value).items():
        if type(item) in SCALARS and shown.get(name, _ABSENT) is item:
            continue
        if name[0] == EXTRA or (name in fields and name[0] != PRIVATE):
            alias = fields[name].alias if name in fields else None
            key = alias if alias and alias in shown and alias not in fields else name.removeprefix(EXTRA)
            shown[key] = _show(item, shown.get(key, _ABSENT), (*path, key), facts, around)
    return shown


def _show_mapping(value: Any, known: Any, path: Path, facts: list[Any], around: set[int]) -> Any:
    shown = {}
    for key, item in value.items():
        name = _as_key(_leaf(key))
        if type(key) is not str:
            _show(key, _leaf(key), (*path, name, "key"), facts, around)
        part = known.get(name, _ABSENT) if isinstance(known, dict) else _ABSENT
        shown[name] = _show(item, part, (*path, name), facts, around)
    return shown


def _show_items(value: Any, known: Any, path: Path, facts: list[Any], around: set[int]) -> Any:
    items = list(value)
    if isinstance(value, set | frozenset):
        items.sort(key=_in_full)
    parts = known if isinstance(known, list) and len(known) == len(items) else [_ABSENT] * len(items)
    if isinstance(value, set | frozenset) and parts != [_leaf(item) for item in items]:
        parts = [_ABSENT] * len(items)
    return [_show(item, parts[i], (*path, i), facts, around) for i, item in enumerate(items)]


def _in_full(item: Any) -> tuple[str, list[str]]:
    """A key that sorts a set as its snapshot is sorted, and breaks ties alike in every process."""
    facts: list[Any] = []
    _show(item, known := _leaf(item), (), facts, set())
    return canonical(known), sorted(map(repr, facts))


def _leaf(value: Any) -> Any:
    try:
        return snapshot(value, "")
    except InvalidInput:
        return f"<{type(value).__name__}>"


def _as_key(key: Any) -> str:
    return key if isinstance(key, str) else canonical(key)
