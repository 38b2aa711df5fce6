"""What a run is enqueued with besides its agent, input and queue, and how its record keeps that."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

DEFAULT_PRIORITY = 3


class Flow(NamedTuple):
    """What decides a run's place among the others. Every script reads it, so it is one field of the record."""

    priority: int = DEFAULT_PRIORITY
    tenant: str | None = None
    concurrency_key: str | None = None

    def encode(self) -> str:
        return "" if self == NO_FLOW else f"{self.priority}\n{self.tenant or ''}\n{self.concurrency_key or ''}"

    @staticmethod
    def decode(text: str) -> "Flow":
        """Reads a record's field, which is what `encode` gave and then a line with the time of creation."""
        found = re.fullmatch(r"([1-5])\n(.*)\n(.*)\n\d+", text) if text else None
        return Flow(int(found[1]), found[2] or None, found[3] or None) if found else NO_FLOW


NO_FLOW = Flow()


@dataclass(frozen=True)
class RunOptions:
    flow: Flow = NO_FLOW
    at: int = 0  # when the run is due, or 0
    budget: Mapping[str, int] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    trace: str = ""  # see `traces`

    def record_fields(self) -> list[object]:
        """The names of the record's fields besides `flow` and `trace`, each followed by its value."""
        if not (self.at or self.budget or self.tags):
            return []
        fields = {"at": self.at, "budget": encode_budget(self.budget), "tags": encode_tags(self.tags)}
        return [part for name, value in fields.items() if value for part in (name, value)]


NO_OPTIONS = RunOptions()


class Destination(NamedTuple):
    """All that a new run is given, but its input and its key."""

    agent: str
    queue: str
    delay: float
    options: RunOptions

    def arguments(self) -> dict[str, object]:
        """The arguments for a script that creates runs."""
        agent, queue, delay, options = self
        more = {
            "at": options.at,
            "flow": options.flow.encode(),
            "trace": options.trace,
            "more": options.record_fields(),
        }
        return {"agent": agent, "queue": queue, "delay": round(delay * 1_000_000), **more}


@dataclass(frozen=True, slots=True)
class EnqueueKey:
    """A caller's key, with the digests that it is found and compared by."""

    text: str = ""
    digest: str = ""
    input_digest: str = ""

    def arguments(self) -> dict[str, str]:
        return {"key": self.text, "key_digest": self.digest, "input_digest": self.input_digest}

    def taken_by(self, holder: str) -> str:
        return f"The key {self.text!r} belongs to run {holder}, which has another input. Use a new key."


NO_KEY = EnqueueKey()


def encode_budget(budget: Mapping[str, int]) -> str:
    """A line for each name. A redrive merges two in Lua, whose JSON would round large numbers."""
    return "\n".join(f"{number} {name}" for name, number in budget.items())


def decode_budget(text: str) -> dict[str, int]:
    return {name: int(number) for number, name in re.findall(r"^([0-9]{1,19}) (.*)$", text, re.MULTILINE)}


def encode_tags(tags: Mapping[str, str]) -> str:
    """A line for each tag, which is also the name of its index."""
    return "\n".join(f"{name}={value}" for name, value in tags.items())


def decode_tags(text: str | None) -> dict[str, str]:
    return dict(re.findall(r"^([^=\n]*)=(.*)$", text, re.MULTILINE)) if text else {}
