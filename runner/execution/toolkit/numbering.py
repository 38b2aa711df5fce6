"""Tells apart the conversations of one place, so that each replays its own responses.

A conversation's steps are identified by its number, and not by its messages. The journal has a digest of how each
conversation opened, and a replay gives a conversation the number of the earlier one that opened alike. If none did, it
takes the nearest match that is left, and warns, as a call of a step does.
"""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple

from persistence.errors import InvalidInput
from persistence.model.digests import digest
from persistence.model.entries import Change, Entry
from runner.execution import divergence
from runner.execution.caller import is_stray_caller
from runner.execution.in_flight import run_blocking, run_shielded
from runner.execution.journal import is_retired
from runner.execution.loans import is_owned, refuse_loan
from runner.execution.mode import Mode
from runner.execution.modes import AWAITING
from runner.execution.place import Place
from runner.execution.saga import redo_if_undone
from runner.execution.strands import current_strand
from runner.execution.values.attributes import traits_of
from runner.execution.values.snapshots import snapshot
from runner.execution.warnings import warn


class Opening(NamedTuple):
    """What a conversation begins with."""

    prompt: Iterable[object]  # with the history and the user's state. What is not data is left out. A change warns.
    speaker: tuple[object, ...]  # JSON, such as the model's name. It helps to find a match, and a change does not warn.
    state: object = None  # the user's own object, whose plain attributes also help to find a match
    owner: object = None  # the framework's graph or agent, to notice two of them that a replay cannot tell apart


class _Digests(NamedTuple):
    """An opening, as it is journaled."""

    prompt: str
    speaker: str
    task: str = ""

    @property
    def content(self) -> tuple[str, str]:
        return self.prompt, self.speaker


class _Numbers:
    """The numbers of one agent's conversations in one place. They count from 1, in the order of the first pass."""

    def __init__(self) -> None:
        self.taken: dict[Hashable, int] = {}  # in this pass, by the framework's id
        self.unclaimed: dict[int, _Digests] = {}  # openings of earlier passes that this pass has not matched yet
        self.given_away: dict[tuple[str, str], int] = {}  # numbers lent to near matches, by the original opening
        self.stray_owners: dict[tuple[str, str], object] = {}  # by content, of those replayed on unordered threads
        self.highest = 0
        self.openings_change = False  # a near match was needed, so waiting for exact ones is no use


class _NumbersByAgent(dict[str, _Numbers]):
    """The numbers of one place's conversations, by agent."""


async def number_of(place: Place, agent: str, id: Hashable, opening: Opening, mode: Mode = AWAITING) -> int:
    """The number of the earlier conversation that opened alike, else that of the nearest match, else a new one."""
    numbers, mine = _numbers(place, agent), _digests(place, opening)
    opened_alike = any(one.content == mine.content for one in numbers.unclaimed.copy().values())
    if numbers.unclaimed and not numbers.openings_change and not opened_alike:
        # Either the prompt has changed, or this one is new and has overtaken a sibling, whose responses it would take.
        wait = mode.until(lambda: not numbers.unclaimed or place.halted, divergence.SIBLING_WAIT_SECONDS)
        if mode is AWAITING:
            await run_shielded(place, wait)
        else:
            run_blocking(place, wait)
        place.check()
    with place.lock:
        if id not in numbers.taken:
            numbers.taken[id] = _claim(numbers, place, agent, mine)
            redo_if_undone(field := _field(place, agent, numbers.taken[id]))
            if opened_alike and opening.owner is not None and is_stray_caller(place):
                first_owner = numbers.stray_owners.setdefault(mine.content, opening.owner)
                if first_owner is not opening.owner:
                    _warn_of_swap(place, agent, field)
    return numbers.taken[id]


def _warn_of_swap(place: Place, agent: str, field: str) -> None:
    """Conversations that open alike are numbered in their order, and threads that Runner did not start have none."""
    if entry := place.attempt.journal.get(field):
        message = f"Two graphs named {agent} began alike on threads that Runner cannot tell apart"
        warn(place, f"{message}, so each may get the other's responses. Give each graph a name of its own.", entry)


def _numbers(place: Place, agent: str) -> _Numbers:
    with place.lock:
        if agent not in (by_agent := place.parts[_NumbersByAgent]):
            numbers = by_agent[agent] = _Numbers()
            while entry := place.attempt.journal.get(_field(place, agent, numbers.highest + 1)):
                numbers.highest += 1
                numbers.unclaimed[numbers.highest] = _Digests(*entry.digest.split())
        return by_agent[agent]


def _claim(numbers: _Numbers, place: Place, agent: str, mine: _Digests) -> int:
    journal, is_exact = place.attempt.journal, place.attempt.claim.format > 1
    alike = {number: one for number, one in numbers.unclaimed.items() if one.content == mine.content}
    if not alike and is_exact and (own := numbers.given_away.get(mine.content)):
        refuse_loan(place, f"A conversation of {agent}", _field(place, agent, own))
    candidates = alike or {
        number: one for number, one in numbers.unclaimed.items() if not is_owned(place, _field(place, agent, number))
    }
    if not candidates:
        numbers.highest += 1
        remember(place, _field(place, agent, numbers.highest), agent, " ".join(mine).strip())
        return numbers.highest

    number, theirs = max(candidates.items(), key=lambda one: (one[1].prompt == mine.prompt, one[1].task == mine.task))
    del numbers.unclaimed[number]
    field = _field(place, agent, number)
    if is_retired(journal.get(field)):  # its responses are retired too, so it may open otherwise this time
        remember(place, field, agent, " ".join(mine).strip())
        return number
    if not alike:
        numbers.openings_change = True
        numbers.given_away[theirs.content] = number
    if is_exact and theirs.prompt != mine.prompt and (entry := journal.get(field)):
        message = f"A conversation of {agent} got the responses of one that had another prompt, history or deps."
        warn(place, f"{message} Get what varies from a step, or from current_run().now() or .uuid().", entry)
    return number


def remember(place: Place, field: str, name: str, fact: str = "") -> None:
    """Journal a fact, which reaches the store with the next step."""
    entry = Entry(name, field, "value", "completed", {}, fact, place.trail, place.attempt.now())
    place.attempt.journal.change(Change("note", field, entry))


def _field(place: Place, agent: str, number: int) -> str:
    return digest("conversation", place.id, agent, number)


def _digests(place: Place, opening: Opening) -> _Digests:
    data = []
    for value in opening.prompt:
        with suppress(InvalidInput):
            data.append(snapshot(value, ""))
    prompt, speaker = digest(data), digest(*opening.speaker)
    if place.attempt.claim.format == 1:
        return _Digests(prompt, speaker)
    strand = current_strand.get()
    # The traits reach what the prompt's digest cannot, such as a customer inside an object that is not data.
    return _Digests(prompt, digest(speaker, traits_of(opening.state)), strand.id if strand else "")
