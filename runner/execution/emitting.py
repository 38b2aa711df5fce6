"""Decides what of an attempt's output goes to its run's stream.

A step's values are marked with its step key, and are taken back by a `reset` if the step is tried again.

The code between steps runs again in every pass, so most of its values are repeats. A value is one if an earlier pass
has emitted its equal as often, which holds through a deploy that moves it. It is one too if an earlier pass has
emitted anything at its position, as with a value that has the time in it, unless a call has since had a new outcome.
The marks that say all this are stored with the items.
"""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from persistence.model import payload
from persistence.model.digests import digest
from persistence.model.entries import Lease, Trail
from persistence.model.output import Outgoing, encode_item
from persistence.outputs import Outputs
from runner.execution.journal import Journal, is_retired

MARK_CHARACTERS = 12
VALUES_MARKED_AFTER_A_CALL = 1000  # further ones are only counted

# A mark's name is its origin, a space, and one of these or a value's number.
_STEP = "step"  # the step has values in the stream, and the mark names the places around it
_COUNT = "count"


class Speaker(NamedTuple):
    """The code between steps that emits a value."""

    who: str  # its task, and whether it is handling an error
    after: object  # its latest call
    counts: Counter[str]  # of its pass: how many values it has emitted after each call, and how often each value
    has_news: bool  # a call of its place has had a new outcome in this pass


class Emitter:
    """For any thread. `warn` gets the reason for which a value was dropped, the first time that one is."""

    def __init__(self, lease: Lease, outputs: Outputs, warn: Callable[[str], object]) -> None:
        self.retired: list[str] = []  # step keys of a try that was undone, which are reset if another try begins
        self._lease, self._outputs = lease, outputs
        self._vault = outputs.vault(lease.run_id)
        self._warn: Callable[[str], object] | None = warn
        self._marks: dict[str, str] = {}
        self._emitted = Counter[str]()  # by value, in all passes
        self._reached: dict[str, int] = {}  # by origin, the number of its last value
        self._lock = threading.RLock()

    def resume(self, marks: Mapping[str, str], journal: Journal) -> None:
        """Go on from earlier attempts. A step that they left unfinished, or undid for a retry, is reset now.

        The reset cannot wait until the step begins again, since that may be under another step key, or never.
        """
        self._marks = dict(marks)
        for mark, noted in marks.items():
            origin, _, what = mark.partition(" ")
            if what != _STEP:
                self._emitted[noted] += what != _COUNT
                self._reached[origin] = max(self._reached.get(origin, 0), int(noted if what == _COUNT else what))
            elif not _stands(journal, origin, noted.split()):
                self._reset(origin)

    def step_begins(self, step_key: str) -> None:
        if self.retired:
            with self._lock:
                while self.retired:
                    self._reset(self.retired.pop(0))
        self._reset(step_key)

    def _reset(self, step_key: str) -> None:
        if self._marks and self._marks.pop(mark := f"{step_key} {_STEP}", ""):
            reset = Outgoing(encode_item(self._vault, "reset", step_key), mark)
            self._outputs.add(self._lease, reset, may_drop=False)

    def emit_in_step(self, step_key: str, trail: Trail, value: object) -> None:
        text, _, problem = self._encode(value, step_key)
        self._add(text, problem, f"{step_key} {_STEP}", " ".join(place for _, place in trail) or "-")

    def emit_between_steps(self, speaker: Speaker, value: object) -> None:
        text, as_json, problem = self._encode(value, None)
        origin, said = (digest(speaker.who, part)[:MARK_CHARACTERS] for part in (speaker.after, as_json))
        with self._lock:
            speaker.counts[origin] = number = speaker.counts[origin] + 1
            if is_marked := number <= VALUES_MARKED_AFTER_A_CALL:
                speaker.counts[said] += 1
            is_known = is_marked and speaker.counts[said] <= self._emitted[said]
            if is_known or (number <= self._reached.get(origin, 0) and not speaker.has_news):
                return
            self._reached[origin] = max(self._reached.get(origin, 0), number)
            if not is_marked:
                self._add(text, problem, f"{origin} {_COUNT}", str(number))
                return
            self._emitted[said] += 1
            if replaced := self._marks.get(mark := f"{origin} {number}"):
                self._emitted[replaced] -= 1
            self._add(text, problem, mark, said)

    def _encode(self, value: object, step_key: str | None) -> tuple[str, str, str]:
        """The item, the value as JSON, and why it is a gap if it is one. Equal values may have different items."""
        try:
            as_json = payload.encode(value, "The value")
            return encode_item(self._vault, "value", step_key, as_json), as_json, ""
        except Exception as error:  # also from the value's own serializer
            return encode_item(self._vault, "gap", step_key), "", str(error)

    def _add(self, text: str, problem: str, mark: str, mark_value: str) -> None:
        with self._lock:
            item = Outgoing(text) if self._marks.get(mark) == mark_value else Outgoing(text, mark, mark_value)
            self._marks[mark] = mark_value
            self._outputs.add(self._lease, item, may_drop=True)
            if problem and (warn := self._warn):
                self._warn = None
                warn(problem)


def _stands(journal: Journal, step_key: str, places: list[str]) -> bool:
    """Whether the step has an outcome that replays, or a place around it has fallen back."""
    if entry := journal.get(step_key):
        return not is_retired(entry)
    fallbacks = (f"{one}{suffix}" for one in (step_key, *places) for suffix in (".fallback", ".isolated"))
    return step_key in journal.doubts or any(map(journal.get, (f"{step_key}.error", *fallbacks)))
