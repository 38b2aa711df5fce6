"""Turns an exception into JSON, and back into one with the same class, message, category and causes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from recovery.categories import category_of
from recovery.causes import STORED_LINKS, Cause, message_of, real_cause, walk
from runner.execution.replayed_response import ReplayedResponse, flatten_response

MESSAGE_CHARACTERS = 100_000
NESTED_GROUPS = 2


def flatten(error: BaseException, groups: int = NESTED_GROUPS) -> list[dict[str, Any]]:
    chain = walk(error)
    cause = real_cause(chain)
    return [
        {**_flatten_one(link.error, link.category), "beside": _beside(link.error, chain[i + 1 : i + 2], groups)}
        for i, link in enumerate(chain)
        if i < STORED_LINKS or link is cause
    ]


def rebuild(chain: list[dict[str, Any]]) -> BaseException:
    error: BaseException | None = None
    for link in reversed(chain):
        error = _rebuild_one(link, error)
    assert error is not None
    return error


def _flatten_one(error: BaseException, category: str | None) -> dict[str, Any]:
    return {
        "classes": [_name(cls) for cls in type(error).__mro__ if issubclass(cls, BaseException)],
        "message": message_of(error)[:MESSAGE_CHARACTERS].encode(errors="backslashreplace").decode(),
        "category": category,
        "args": list(error.args) if _is_small_json(error.args) else None,
        "attributes": {name: value for name, value in vars(error).items() if _is_small_json(value)},
        "problems": json.loads(error.json()) if isinstance(error, ValidationError) else None,
        "response": flatten_response(error),
    }


def _beside(error: BaseException, followed: list[Cause], groups: int) -> list[tuple[int, list[dict[str, Any]]]]:
    """The members of a group that its chain does not go into, by index. An `except*` clause looks at them all."""
    if not (groups and followed and isinstance(error, BaseExceptionGroup)):
        return []
    members = enumerate(error.exceptions[:STORED_LINKS])
    return [(i, flatten(member, groups - 1)) for i, member in members if member is not followed[0].error]


def _is_small_json(value: object) -> bool:
    with suppress(TypeError, ValueError, RecursionError):
        return len(json.dumps(value)) <= MESSAGE_CHARACTERS
    return False


def _rebuild_one(link: dict[str, Any], cause: BaseException | None) -> BaseException:
    # Only classes that the process has already: a journal never makes a worker import anything.
    known = {_name(cls): cls for cls in _subclasses(BaseException)}
    for name in link["classes"]:
        if name not in known:
            continue
        for exact in (True, False) if name == link["classes"][0] else (False,):
            with suppress(Exception):
                error = _instantiate(known[name] if exact else _stand_in(known[name], link), link, cause)
                if not exact or (message_of(error) == link["message"] and category_of(error) == link["category"]):
                    return error
    raise AssertionError("every exception descends from BaseException")


def _instantiate(cls: type[BaseException], link: dict[str, Any], cause: BaseException | None) -> BaseException:
    if issubclass(cls, BaseExceptionGroup):
        members = [cause]
        for index, chain in link["beside"]:
            members.insert(index, rebuild(chain))
        return cls.__new__(cls, link["message"], members)
    # No __init__: its parameters are anyone's guess, and what it stored is put back below.
    args = [link["message"]] if link["args"] is None else link["args"]
    error = cls.__new__(cls, *(args if link["problems"] is None else ["", []]))
    error.args, error.__cause__ = tuple(args), cause
    vars(error).update(link["attributes"])
    if link["response"] is not None:
        vars(error)["response"] = ReplayedResponse(**link["response"])
    return error


def _stand_in(base: type[BaseException], link: dict[str, Any]) -> type[BaseException]:
    """A subclass for errors whose message or category came from something that JSON cannot hold."""
    message, name = link["message"], link["classes"][0].rpartition(".")[2]
    members = {"__str__": lambda _: message, "category": link["category"], "__module__": base.__module__}
    if (problems := link["problems"]) is not None:  # agents hand these back to a model, to have it correct itself
        members |= {"errors": lambda *_, **__: problems, "error_count": lambda _: len(problems)}
    return type(name, (base,), {**members, "_stands_in": True})


def _subclasses(cls: type[BaseException]) -> Iterator[type[BaseException]]:
    yield cls
    for subclass in type.__subclasses__(cls):
        if "_stands_in" not in vars(subclass):
            yield from _subclasses(subclass)


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
