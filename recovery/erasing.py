"""Erases the chosen runs and their descendants, in batches that are short enough for Redis to serve others in between.

Children go first, and a run stays while it is the only way to a child that has to stay. So whenever an erasure is
interrupted or skips a run, the same choice finds all that is left. A descendant that is chosen itself is left to its
own turn, which counts each run once with no list of them in memory.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, count
from typing import NamedTuple

from persistence.erasure import BATCH_RUNS, Order, Outcome, Target
from persistence.model.records import Handled
from persistence.persister import RunPersister
from persistence.shards.cascades import finish_cascades
from persistence.shards.relatives import finish_remote_steps
from persistence.shards.relay import relay_all
from persistence.store import Store
from recovery.dead_letters.bulk import Progress, Tally

RUNS_REMEMBERED = 10_000


class Choice(NamedTuple):
    """Named runs, or those that have the tenant and all the tags. With none of the three, it chooses no run."""

    runs: Sequence[str] = ()
    tenant: str | None = None
    tags: Mapping[str, str] = {}


class Erased(NamedTuple):
    handled: Handled
    first: list[str]  # the first few of the erased runs
    copied_by: list[str]  # runs that stay, and have a copy of what they gave an erased run or took from it
    schedules: set[str]  # those that had started erased runs


@dataclass(slots=True)
class _Family:
    """A run whose children are being erased. The chosen runs form a family with no head."""

    head: Target | None
    pages: Iterator[list[str]]
    parents: list[Target] = field(default_factory=list)  # the members whose own children are still to be seen to
    has_survivor: bool = False


class Eraser:
    def __init__(self, persister: RunPersister, choice: Choice, order: Order, progress: Progress | None) -> None:
        self._shards = persister.shards
        self._retry = partial(persister.retry_until_answered, "erase the runs")
        self._choice, self._order, self._progress = choice, order, progress
        self._named = set(choice.runs)
        self._matching = {
            store: self._retry(partial(store.erasure.matching, choice.tenant, choice.tags)) for store in self._shards
        }
        self._tally, self._chosen = Tally(), 0
        self._copied_by, self._schedules = set[str](), set[str]()
        self._expired = set[str]()  # named runs that were gone, whose parents in any shard may keep their endings
        self._would_go = set[str]()  # the first runs of a dry run, which the store still has

    def erase(self) -> Erased:
        # Parents are cancelled first, or they would be woken by their children's ends and go on.
        for page in self._pages(oldest_first=True):
            self._chosen += len(page)
            if self._order.cancel and not self._order.dry_run:
                self._shards.in_each(page, str, self._cancel)
        if not self._order.dry_run:
            self._retry(partial(relay_all, self._shards))  # a child that is on its way must not come after the erasure
        self._erase_families()
        if not self._order.dry_run:
            self._clear_up()
        return Erased(
            self._tally.handled(self._tally.total()), self._tally.first_done(), sorted(self._copied_by), self._schedules
        )

    def _pages(self, *, oldest_first: bool) -> Iterator[list[str]]:
        named = self._choice.runs
        yield from (list(named[start : start + BATCH_RUNS]) for start in range(0, len(named), BATCH_RUNS))
        for store in self._shards:
            yield from store.erasure.pages(self._matching[store], oldest_first=oldest_first)

    def _cancel(self, store: Store, run_ids: list[str]) -> list[str]:
        self._retry(partial(store.erasure.cancel_each, run_ids, self._order))
        return run_ids

    def _dependants(self, parent: Target) -> Iterator[list[str]]:
        def go_with_parent(store: Store, children: list[str]) -> list[bool]:
            found = set(store.erasure.dependants_among(children, but=self._matching[store])) - self._named
            return [child in found for child in children]

        if not self._order.dry_run:  # a descendant may have spawned since the erasure began, until it was cancelled
            self._retry(partial(finish_remote_steps, self._shards, parent.run_id))
        for page in self._shards.of_run(parent.run_id).erasure.children(parent.run_id):
            yield list(compress(page, self._shards.in_each(page, str, go_with_parent)))

    def _erase_families(self) -> None:
        """Depth first, with a stack of its own: a chain of runs may be longer than Python's."""
        stack = [_Family(None, self._pages(oldest_first=False))]
        while stack:
            family = stack[-1]
            if family.parents:
                parent = family.parents.pop()
                stack.append(_Family(parent, self._dependants(parent)))
            elif (page := next(family.pages, None)) is not None:
                self._send([*map(Target, page)], family)
            elif head := stack.pop().head:
                if family.has_survivor:
                    self._note(head.run_id, Outcome("children"), stack[-1])
                else:
                    self._send([head], stack[-1])

    def _send(self, targets: list[Target], family: _Family) -> None:
        while targets:
            outcomes = self._shards.in_each(targets, lambda target: target.run_id, self._erase_each)
            sent, targets = targets, []
            for (run_id, _), outcome in zip(sent, outcomes, strict=True):
                if outcome.why in ("again", "descend"):
                    later = targets if outcome.why == "again" else family.parents
                    later.append(Target(run_id, outcome.children_up_to))
                else:
                    self._note(run_id, outcome, family)
            if self._progress:
                self._progress(self._tally.handled(max(self._chosen, self._tally.total())))

    def _erase_each(self, store: Store, targets: list[Target]) -> list[Outcome]:
        outcomes: list[Outcome] = self._retry(partial(self._call, store, targets, count()))
        gone = [run_id for (run_id, _), one in zip(targets, outcomes, strict=True) if one.why == "missing"]
        self._expired.update(self._named.intersection(gone))
        return outcomes

    def _call(self, store: Store, targets: list[Target], tries: Iterator[int]) -> list[Outcome]:
        """An erased run keeps no receipt, so after a lost reply a missing run counts as erased by the first try."""
        resent = next(tries) > 0 and not self._order.dry_run
        outcomes = store.erasure.erase_each(targets, self._order)
        return [Outcome("") if resent and one.why == "missing" else one for one in outcomes]

    def _note(self, run_id: str, outcome: Outcome, family: _Family) -> None:
        if family.head and outcome.why == "missing":  # it only led to its descendants
            return
        self._tally.note(run_id, outcome.why)
        self._chosen += family.head is not None
        if outcome.why:
            family.has_survivor = True
            return
        self._copied_by.discard(run_id)
        if self._order.dry_run and len(self._would_go) < RUNS_REMEMBERED:
            self._would_go.add(run_id)
        if len(self._copied_by) < RUNS_REMEMBERED:
            self._copied_by.update(other for other in outcome.copied_by if other not in self._would_go)
        if outcome.schedule:
            self._schedules.add(outcome.schedule)

    def _clear_up(self) -> None:
        if self._order.cancel:
            finish_cascades(self._shards)
        self._retry(partial(relay_all, self._shards))
        for store in self._shards:
            self._scrub(store)
        if (tenant := self._choice.tenant) is not None:
            self._retry(partial(self._shards.of_name(tenant).erasure.drop_meters, tenant))

    def _scrub(self, store: Store) -> None:
        if of_others := [run_id for run_id in self._expired if self._shards.of_run(run_id) is not store]:
            self._retry(partial(store.erasure.search_for, of_others))
        self._retry(store.housekeeping.trim_events)  # the scrub needs room for a copy of the stream
        # A scrub pass that was already under way may miss the runs just erased, but the second pass covers them.
        # A third belongs to another erasure, so stop as soon as it shows.
        passes: set[str] = set()
        while len(passes) < 3 and (name := self._retry(store.erasure.scrub_some)):
            passes.add(name)
