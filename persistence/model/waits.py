"""A wait as the store knows it.

A wait is an `Entry`: `step_key` is its id, `effect` its kind, `arguments` and `value` its payload, and `deadline` the
time at which its run is woken at the latest. The store never looks at the kind. What it must do differently for one
wait than for another, the wait carries with it as `Traits`.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from persistence.model.entries import Change, Entry
from persistence.model.format_1_waits import FORMAT_1_TRAITS
from persistence.model.records import Request, to_datetime

ASKED = ".asked"
CHILDREN_TOPIC = "\tchildren"


class Traits(NamedTuple):
    in_inbox: bool = False  # a person ends it: it is listed, has events, and is shown even while its run is busy
    answers: Sequence[str] = ()  # outcome states that, like a finished `once` write, a replay must not skip
    gate: str = ""  # its run stands in the line behind this gate, and counts as unfinished for --burst
    shows_step: bool = False  # its name is a step's, and is shown as `Request.step`
    question: str = ""  # the field of the payload that is shown as `Request.question`, in place of the payload
    topic: str = ""  # its run is woken by a message of this topic, or for `CHILDREN_TOPIC` by the end of a child

    def as_extra(self) -> dict[str, Any]:
        """What to put in the `extra` of a wait that has these traits."""
        return {"traits": {name: value for name, value in zip(self._fields, self, strict=True) if value}}


NO_TRAITS = Traits()


def traits_of(entry: Entry) -> Traits:
    """The traits of a wait, or of the outcome that ended it. Any other entry has none."""
    if entry.extra and (stored := entry.extra.get("traits")) is not None:
        return Traits(**{name: stored[name] for name in Traits._fields if name in stored})
    by_kind = FORMAT_1_TRAITS.get(entry.effect)
    return Traits(**by_kind(entry)) if by_kind else NO_TRAITS


def asked_field(wait_id: str) -> str:
    """The journal field that notes when a wait was first opened. Its outcome is under the id itself."""
    return wait_id + ASKED


def as_request(wait: Entry, run_id: str, agent: str) -> Request:
    traits = traits_of(wait)
    return Request(
        id=wait.step_key,
        kind=wait.effect,
        step=wait.name if traits.shows_step else None,
        arguments={} if traits.question else wait.arguments,
        question=wait.arguments[traits.question] if traits.question else None,
        schema=json.loads(wait.value),
        run=run_id,
        agent=agent,
        requested_at=to_datetime(wait.started_at),
        until=to_datetime(wait.deadline) if wait.deadline else None,
        details=(wait.extra or {}).get("details", {}),
    )


@dataclass(frozen=True, slots=True)
class Suspension:
    """The run is to wait for any of `waits`, which replace those that it had open."""

    waits: Sequence[Entry]
    changes: Sequence[Change] = ()
    # The ids of the waits that are open already, which are not sent again. The store notices one that has been closed
    # since, but not one that is left out. With None, they are read from the store.
    open_ids: Collection[str] | None = None
