"""What workers and the store exchange: leases, journal entries and fences."""

import json
import os
import random
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, get_args

from persistence.errors import CorruptRecord
from persistence.model.deferred import defers_arguments
from persistence.model.encryption import Vault
from persistence.model.options import NO_FLOW, Flow
from persistence.model.payload import from_stored, to_stored
from persistence.model.records import Failure, Step, to_datetime

Effect = Literal["read", "idempotent", "once"]
STEP_EFFECTS = get_args(Effect)
GENERATION = "generation"  # the field and the effect of the entry that says how often the run has started over
BUDGET = "budget"  # the field and the effect of the entry that notes the agent's own budget

# What a client of format 1 shows for arguments that it cannot put together.
IN_A_PIECE = {"(not shown)": "These arguments are long, and only a later release of Runner can show them."}

compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Trail = tuple[tuple[str, str], ...]
"""The way from the agent down to a place: for each level, the call that opened it and the place's own id."""


_tokens = random.Random()
os.register_at_fork(after_in_child=_tokens.seed)


def new_token() -> str:
    """Unique, but not secret. `secrets` would call the kernel each time, and so hand the GIL to another thread."""
    return _tokens.randbytes(10).hex()


def new_run_id() -> str:
    return secrets.token_hex(10)


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to change a running run, for whoever knows the token."""

    run_id: str
    token: str = field(repr=False)


class Suspect(NamedTuple):
    """A run that may be what kills its workers."""

    run_id: str
    took_supervisor: bool  # no supervisor saw its last crash, so the whole daemon may have died


@defers_arguments
@dataclass(frozen=True)
class Entry:
    """One line of a journal. `value` is JSON text, which stays unparsed until a replay needs it."""

    name: str
    step_key: str
    effect: str
    state: str
    arguments: dict[str, Any]
    digest: str
    trail: Trail
    started_at: int
    finished_at: int | None = None
    replaces: str | None = None  # the read that this one ran in place of, because an argument had changed
    reconcile_after: float | None = None  # set if the step has a probe
    resolved_by: str | None = None  # set if a person gave the value
    receipt: str | None = None  # of a wait's outcome
    deadline: int | None = None  # of a wait
    usage: dict[str, int] | None = None  # what the step counted while it ran
    extra: dict[str, Any] | None = None  # what replay knows of the call besides; the store does not look into it
    value: str = "null"
    unknown: dict[str, Any] | None = None  # a later release's fields, which an answer or a resolve must store again
    piece: str | None = None  # the journal field that holds its arguments, if they are not in the entry; see pieces.py

    def encode(self, vault: Vault, *, compress: bool = False, whole: bool = False) -> str:
        """A line of JSON, and then the value. With `whole`, the line has the arguments even if a piece has them too."""
        header = {name: value for name, value in vars(self).items() if value is not None and name != "value"}
        # A client of format 1 rejects an entry with a new field, but copies `replaces` into its answer or resolve.
        if self.piece:
            header["arguments"] = self.arguments if whole else IN_A_PIECE
            header["replaces"] = [self.replaces, header.pop("extra", None), header.pop("piece")]
        elif self.extra is not None:
            header["replaces"] = [self.replaces, header.pop("extra")]
        if self.unknown:
            header |= header.pop("unknown")
        return f"{to_stored(vault, compact(header))}\n{to_stored(vault, self.value, compress=compress)}"

    @classmethod
    def decode(cls, vault: Vault, text: str) -> Self:
        header, _, value = text.partition("\n")
        try:
            fields = json.loads(from_stored(vault, header))
            if not _HEADER_FIELDS.issuperset(fields):
                fields["unknown"] = {name: fields.pop(name) for name in list(fields) if name not in _HEADER_FIELDS}
            if isinstance(fields.get("replaces"), list):
                fields.update(zip(("replaces", "extra", "piece"), fields["replaces"], strict=False))
            return cls(**{**fields, "trail": tuple(map(tuple, fields["trail"])), "value": from_stored(vault, value)})
        except (ValueError, TypeError, KeyError, AttributeError):
            raise CorruptRecord(f"A journal entry cannot be read: {header[:80]!r}") from None

    def but(self, **changes: Any) -> Self:
        """A quicker `dataclasses.replace`. The original would take a tenth of a step's time."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    def finished(self, value: str, at: int, state: str = "completed") -> Self:
        return self.but(state=state, value=value, finished_at=at)

    def as_step(self) -> Step:
        started_at = to_datetime(self.started_at)
        finished_at = to_datetime(self.finished_at) if self.finished_at else None
        usage = self.usage or {}
        arguments = vars(self)["arguments"]  # still deferred, if they are in a piece
        return Step(self.name, self.step_key, self.effect, self.state, arguments, started_at, finished_at, usage)


def usage_entry(step_key: str, usage: Mapping[str, int], at: int) -> Entry:
    """An entry that keeps the usage of a call which leaves no result in the journal."""
    return Entry("usage", f"{step_key}.usage.{new_token()}", "usage", "completed", {}, "", (), at, usage=dict(usage))


_HEADER_FIELDS = frozenset(Entry.__dataclass_fields__) - {"value", "unknown", "piece"}


@dataclass(frozen=True, slots=True)
class Fence:
    """The sign that a `once` step may have gone out.

    Its token is new each time that it is raised, so that a late report cannot lower the fence of a later try.
    """

    entry: Entry
    token: str = field(default_factory=new_token)

    def encode(self, vault: Vault) -> str:
        return f"{self.token} {self.entry.encode(vault)}"

    @classmethod
    def decode(cls, vault: Vault, text: str) -> Self:
        token, _, entry = text.partition(" ")
        return cls(Entry.decode(vault, entry), token)


@dataclass(frozen=True, slots=True)
class Change:
    """A journal field to set or drop, and the event that reports it.

    To set one counts as progress, unless it is a `note` or a `redone_fallback`. For `take` and `put_back`, the field is
    a message's name in the mailbox, and the entry has the message. For `tag`, the field is the tag's name and "=", and
    the entry's value is the tag's.
    """

    kind: Literal["result", "fallback", "redone_fallback", "answer", "note", "drop", "take", "put_back", "tag"]
    field: str
    entry: Entry | None = None
    event: dict[str, Any] | None = None
    with_next: bool = False  # it must be stored in the same script as the change that follows it


@dataclass(frozen=True, slots=True)
class Claim:
    """A run as its new owner finds it."""

    lease: Lease
    agent: str
    attempt: int
    stored_input: str = field(repr=False)  # Dramatiq logs its messages, which hold claims
    at: int
    has_journal: bool
    doubt_since: int
    divergence_accepted_at: int
    forgot_at: int  # when an operator last dropped entries from its journal
    failures: int  # failed attempts since it was enqueued or redriven
    format: int  # the stored format under which the run was first claimed
    undo_ordered: bool  # this attempt is only to undo the open sagas, and then to cancel the run
    flow: Flow = NO_FLOW
    budget: str = ""
    scheduled_at: int = 0
    has_emitted: bool = False
    tags: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    trace: str = ""


@dataclass(frozen=True, slots=True)
class AttemptState:
    """What recovery needs to know of a running run."""

    agent: str
    attempt: int
    at: int
    failures: int
    crashes: int
    alone: bool
    doubt_since: int
    fences: list[Fence]
    failure: Failure | None
    traceback: str
    recalled: bool  # an undo was ordered during this attempt
    tenant: str = ""


@dataclass(frozen=True, slots=True)
class FailureReport:
    """A failed attempt and what becomes of its run: dead for `reason`, or else requeued after `delay` seconds."""

    failure: Failure
    traceback: str
    event: dict[str, Any]
    reason: str | None
    delay: float = 0
    crash: bool = False
    if_lapsed: bool = False  # the report is a reaper's, and is dropped if the owner has renewed its lease
    in_flight: bool = False  # the attempt was cut short, so one of its steps may still be running
    fences_seen: int | None = None  # the decision holds only while this many fences stand
    failed_children: Sequence[str] = ()  # the children whose failures killed the run; its redrive redrives them too


class Letter(NamedTuple):
    """A dead letter as an operator saw it. With `died_at`, an order holds for that death only."""

    run_id: str
    died_at: str = ""


@dataclass(frozen=True, slots=True)
class BulkAction:
    """What all batches of one operator's action share."""

    audit: dict[str, Any]
    receipt: str = field(default_factory=new_token)
    spare_doubt: bool = False  # skip runs with a write in doubt
    dry_run: bool = False
