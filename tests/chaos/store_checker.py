"""Checks of the schedule, and of what the servers hold in the end. Each yields its breaches."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from persistence.model.encryption import SEALED
from runner import Event, Run
from tests.chaos.world import Deed

# Parts of every order's input, every order's result and every talk's stream.
PLAIN_TEXTS = (b'"pause"', b'"finish"', b'"heard"')


@dataclass(frozen=True)
class Ticks:
    runs: list[Run]
    deeds: list[Deed]  # each tick pays an item that is its time
    calm_since: float  # the end of the last fault


@dataclass(frozen=True)
class Remains:
    dumps: list[bytes]  # of each primary, not compressed
    keys: list[str]
    events: list[Event]  # of the erased runs, in the stream of all events
    erased: dict[str, str]  # a run's id -> its tag's value, which is not encrypted
    is_encrypted: bool
    old_key_id: str | None = None  # of the key that a rekey has replaced
    rekey_problems: Sequence[str] = ()

    @property
    def plain_texts(self):
        return {text.decode(): sum(dump.count(text) for dump in self.dumps) for text in PLAIN_TEXTS}


def wrong_ticks(ticks):
    runs = Counter(int(run.scheduled_at.timestamp()) for run in ticks.runs)
    payments = Counter(deed.item for deed in ticks.deeds)
    for tick in sorted(runs | payments):
        if (runs[tick], payments[tick]) != (1, 1):
            yield f"tick {tick}: it has {runs[tick]} runs and {payments[tick]} payments"
    for run in ticks.runs:
        if run.status != "completed":
            yield f"run {run.id}: it is {run.status}"
        if run.created_at < run.scheduled_at:
            yield f"run {run.id}: it came before its tick"
    if max(runs, default=0) < ticks.calm_since:
        yield "the schedule: it did not tick after the last fault"


def left_by_erasing(remains):
    if not remains.erased:
        return
    any_id, any_tag = "|".join(remains.erased), "|".join(remains.erased.values())
    for key in filter(re.compile(any_id).search, remains.keys):
        yield f"key {key!r}: its run was erased"
    for tag in {tag for dump in remains.dumps for tag in re.findall(any_tag.encode(), dump)}:
        yield f"tag {tag.decode()}: it is in a dump, and its run was erased"
    for event in remains.events:
        if event.kind != "run_erased":
            yield f"run {event.run}: it was erased, and its {event.kind} is in the stream of events"


def left_unencrypted(remains):
    for text, count in remains.plain_texts.items() if remains.is_encrypted else ():
        if count:
            yield f"the dumps: they have {text} {count} times"


def left_under_old_key(remains):
    yield from remains.rekey_problems
    if remains.old_key_id:
        mark = SEALED + remains.old_key_id
        forms = mark.encode(), json.dumps(mark).strip('"').encode()
        if count := sum(dump.count(form) for dump in remains.dumps for form in forms):
            yield f"the dumps: they have {count} texts under the old key"


TICK_CHECKS = {"ticks lost, repeated or early": wrong_ticks}
REMAINS_CHECKS = {
    "data left of erased runs": left_by_erasing,
    "data that is not encrypted": left_unencrypted,
    "data that needs the old key": left_under_old_key,
}
