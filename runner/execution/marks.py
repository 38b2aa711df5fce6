"""What tells a call from others that have the same name and arguments.

A step key is made of the step's name and arguments only, so that it outlasts deploys. All else that may matter is
stored beside the journal entry as its *marks*: where the step was defined, and which object it was called on. A replay
uses them to choose among entries that would otherwise be alike. `Wear` keeps out what changes as an object is used.
"""

import inspect
import sys
from collections.abc import Callable, Collection
from importlib.util import find_spec
from itertools import accumulate
from types import CodeType
from typing import Any, NamedTuple, Self
from weakref import WeakSet

from persistence.model.digests import digest
from persistence.model.entries import Entry
from runner.execution.values.attributes import closure_hints, closure_traits

HINT = "~"  # begins the name of a trait that may change harmlessly: it helps to choose an entry, and never warns

Traits = tuple[tuple[str, str], ...]


class Marks(NamedTuple):
    origin: str = ""  # "module:digest", of the step's code
    owner: str = ""  # "module:class", of `self`
    traits: Traits = ()  # by name, a digest of each piece of data that the call carries beside its stored arguments
    task: str = ""

    @classmethod
    def of(cls, entry: Entry) -> Self:
        extra = entry.extra or {}
        traits = tuple(sorted(extra.get("traits", {}).items()))
        return cls(extra.get("origin", ""), extra.get("owner", ""), traits, extra.get("task", ""))

    def as_extra(self) -> dict[str, Any]:
        if not (self.owner or self.traits or self.task):
            return {"origin": self.origin} if self.origin else {}
        marks = {"origin": self.origin, "owner": self.owner, "traits": dict(self.traits), "task": self.task}
        return {name: mark for name, mark in marks.items() if mark}

    def without_task(self) -> "Marks":
        return self._replace(task="")

    def without(self, worn: Collection[str]) -> "Marks":
        """Without the traits of these attributes of `self`, and of the objects in them."""
        if not worn:
            return self
        inside = tuple(f"{name}." for name in worn)
        kept = [one for one in self.traits if one[0] not in worn and not one[0].startswith(inside)]
        return Marks(self.origin, self.owner, tuple(kept), self.task)

    def distance(self, earlier: "Marks") -> tuple[int, bool, bool]:
        """Of several earlier calls, the one at the least distance is the likeliest to be this one."""
        moved = _module(self.origin) != _module(earlier.origin), _module(self.owner) != _module(earlier.owner)
        return len(self._other_traits(earlier)) + sum(moved), self[:2] != earlier[:2], self.task != earlier.task

    def differences(self, earlier: "Marks") -> list[str]:
        """The names of the marks that differ and are worth a warning, because no deploy explains them."""
        found = [name for name in self._other_traits(earlier) if not name.startswith(HINT)]
        for what, new, old in ("the module", self.origin, earlier.origin), ("the class", self.owner, earlier.owner):
            if new and old and new != old and _may_yet_be_imported(_module(old)):
                found.append(what)
        return found

    def _other_traits(self, earlier: "Marks") -> list[str]:
        mine, theirs = dict(self.traits), dict(earlier.traits)
        return [name for name in mine | theirs if mine.get(name) != theirs.get(name)]


class Origin:
    """Where a step was defined, and with what in its closure. It is registered for as long as the step exists."""

    def __init__(self, fn: Callable[..., Any], name: str, *, named: bool) -> None:
        code = getattr(inspect.unwrap(fn), "__code__", None)
        self.mark = "" if named else f"{getattr(fn, '__module__', '')}:{_fingerprint(code)[:8] if code else ''}"
        self.closure = {HINT + name: trait for name, trait in closure_hints(fn).items()} | closure_traits(fn)
        self.marks = Marks(self.mark, traits=tuple(sorted(self.closure.items())))  # of a call that adds none
        _origins.setdefault(name, WeakSet()).add(self)


_origins: dict[str, WeakSet[Origin]] = {}  # by the step's name


def step_exists(name: str) -> bool:
    """Whether this process has ever defined a step of this name."""
    return name in _origins


def defined_steps() -> set[str]:
    return set(_origins) - {""}


def is_namesake(name: str, cls: type | None, mine: Marks, theirs: Marks) -> bool:
    """Whether `theirs` are the marks of another step or class that exists now. If not, a deploy has changed ours."""
    if mine.origin and theirs.origin and mine.origin != theirs.origin:
        existing = {origin.mark for origin in list(_origins.get(name, ()))}
        other_modules = set(map(_module, existing)) - {_module(mine.origin)}
        if theirs.origin in existing or _module(theirs.origin) in other_modules:
            return True
    return bool(cls and theirs.owner and mine.owner != theirs.owner and theirs.owner in _relatives(cls))


def class_mark(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _module(mark: str) -> str:
    return mark.partition(":")[0]


def _may_yet_be_imported(module: str) -> bool:
    """False if the module is loaded already, or gone."""
    # Only the outermost package that is not loaded is looked for. To look inside it would import it.
    missing = (name for name in accumulate(module.split("."), "{}.{}".format) if name not in sys.modules)
    try:
        return module not in sys.modules and find_spec(next(missing)) is not None
    except (ImportError, ValueError):
        return False


def _relatives(cls: type) -> set[str]:
    """The marks of the classes that may have inherited one of this one's steps."""
    pending = [base for base in cls.__mro__ if base.__module__.partition(".")[0] not in sys.stdlib_module_names]
    seen: set[type] = set()
    while pending:
        if (one := pending.pop()) not in seen:
            seen.add(one)
            pending += type.__subclasses__(one)
    return set(map(class_mark, seen))


def _fingerprint(code: CodeType) -> str:
    """Equal for equal code, on whatever line it stands."""
    constants = [_fingerprint(one) if isinstance(one, CodeType) else _constant(one) for one in code.co_consts]
    return digest(code.co_code.hex(), code.co_names, code.co_freevars, constants)


def _constant(value: object) -> object:
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


NO_MARKS = Marks()
NO_ORIGIN = Origin(len, "", named=True)  # for the steps that an integration makes up
