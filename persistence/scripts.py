"""Loads and calls the Lua scripts."""

import hashlib
import json
from collections.abc import Callable
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import redis

from persistence.connection import Connection
from persistence.keys import Keys
from persistence.records import Event, to_microseconds

Argument = str | int


class Verdict(Enum):
    """A store's answer to a transition."""

    OK = "ok"
    NOT_OWNER = "not_owner"
    REFUSED = "refused"  # the run is in no state for it
    MISSING = "missing"
    UNAVAILABLE = "unavailable"  # the persister's word: the store did not answer


class Scripts:
    """Each script runs behind the key names and the prelude, and answers with a verdict, events and values."""

    def __init__(self, connection: Connection, keys: Keys) -> None:
        self.on_event: Callable[[Event], None] | None = None
        self.clock_shift = 0.0  # seconds; tests move the store's clock with it
        self._connection = connection
        self._keys = keys
        self._source = cache(self._compose)

    def call(self, name: str, *arguments: Argument) -> tuple[Verdict, list[Any]]:
        source, sha = self._source(name)
        call = (1, self._keys.format, to_microseconds(self.clock_shift), *arguments)
        with self._connection.reach() as client:
            try:
                verdict, events, *values = client.evalsha(sha, *call)
            except redis.exceptions.NoScriptError:
                verdict, events, *values = client.eval(source, *call)
        if self.on_event:
            for event in events:
                self.on_event(Event.decode(*event))
        return Verdict(verdict), values

    def _compose(self, name: str) -> tuple[str, str]:
        source = self._keys.as_lua() + _read("prelude") + _read(name)
        return source, hashlib.sha1(source.encode()).hexdigest()


def detail(fields: dict[str, Any]) -> str:
    """An event's own fields, in the form that the prelude's `emit` appends."""
    return f",{json.dumps(fields, separators=(',', ':'))[1:-1]}" if fields else ""


@cache
def _read(name: str) -> str:
    return (Path(__file__).parent / "lua" / f"{name}.lua").read_text(encoding="utf-8")
