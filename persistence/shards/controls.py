"""Limits, pauses and schedules across shards.

A tenant's limit and pause are in its own shard. The others bear on the runs of every shard, so each has a copy. A
service's calls are counted only in the shard of its name.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import TypeVar

from persistence.errors import StoreRefused, StoreUnavailable
from persistence.limits import EVERY_TENANT
from persistence.model.records import Limit, Pause
from persistence.queries.flow import HASH_PAGE, FlowQueries, Load, Part
from persistence.shards.shards import Shards
from persistence.store import Store

T = TypeVar("T")


class Change:
    """A change to a limit or a pause, in each shard that keeps it. If `make` raises, the next call does the rest."""

    def __init__(self, shards: Shards, kind: str, name: str, change: Callable[[Store, bool], bool]) -> None:
        """`change` is told whether it is making a copy, and says whether it changed anything."""
        self._home, self._change = shards.of_name(name), change
        self._left = [self._home, *(store for store in shards if _is_copied(kind, name) and store is not self._home)]
        self._total, self._changed = len(self._left), False

    def make(self) -> bool:
        outage = None
        for store in list(self._left):
            try:
                self._changed |= self._change(store, store is not self._home)
                self._left.remove(store)
            except StoreRefused:
                raise
            except StoreUnavailable as error:
                outage = error
        if outage and (made := self._total - len(self._left)):
            raise StoreUnavailable(f"{outage} The change is in {made} of {self._total} shards, so make it again later.")
        if outage:
            raise outage
        return self._changed


def _is_copied(kind: str, name: str) -> bool:
    return kind != "tenant" or name == EVERY_TENANT


def uneven_copies(shards: Shards) -> list[tuple[str, str, str]]:
    """Each pause or limit that a `Change` left in only some shards: "pause" or "limit", its kind, and its name."""
    if shards.total == 1:
        return []
    first, *others = map(_copies_in, shards)
    return sorted({copy[:3] for other in others for copy in first ^ other})


def _copies_in(store: Store) -> set[tuple[str, str, str, str]]:
    flow = flow_of(store)
    loads = [*flow.loads("tenant", [EVERY_TENANT]), *_all_rows(partial(flow.limited, "service"))]
    return {("pause", one.kind, one.name, "") for one in _all_rows(flow.pauses) if _is_copied(one.kind, one.name)} | {
        ("limit", one.kind, one.name, repr((one.running, one.rate, sorted(one.usage.items()), one.weight)))
        for load in loads
        if (one := load.limit)
    }


def _all_rows(read: Callable[[int], Part[T]]) -> Iterator[T]:
    cursor: str | None = "0"
    while cursor:
        rows, cursor = read(int(cursor))
        yield from rows


def joined_limits(limits: Iterable[Limit]) -> list[Limit]:
    """One for each name, with what its copies have counted."""
    copies = defaultdict[tuple[str, str], list[Limit]](list)
    for limit in limits:
        copies[limit.kind, limit.name].append(limit)
    return [_joined(copies[key]) for key in sorted(copies)]


def _joined(copies: list[Limit]) -> Limit:
    reported = {name for copy in copies for name in copy.reported}
    return replace(
        copies[0],
        reported=sorted(reported),
        unreported=sorted(copies[0].usage.keys() - reported),
        parked=sum(copy.parked for copy in copies),
        called=None if copies[0].called is None else any(copy.called for copy in copies),
    )


def flow_of(store: Store) -> FlowQueries:
    return FlowQueries(store.connection, store.keys, store.scripts, store.queries)


def loads(shards: Shards, kind: str, names: Sequence[str]) -> list[Load]:
    by_home = defaultdict[Store, list[str]](list)
    for name in names:
        by_home[shards.of_name(name)].append(name)
    found = {load.name: load for store, own in by_home.items() for load in flow_of(store).loads(kind, own)}
    return [_with_all_reports(shards, kind, found[name]) for name in names]


def tenant_names(shards: Shards, skip: int, most: int) -> list[str]:
    """Tenants that have unsettled runs, those with the most first. No list has the idle ones."""
    return _merged_slice(shards, FlowQueries.busiest_tenants, skip, most, descending=True)


def schedule_names(shards: Shards, skip: int, most: int) -> list[str]:
    """The next to tick comes first."""
    return _merged_slice(shards, FlowQueries.next_schedules, skip, most, descending=False)


def schedule_count(shards: Shards) -> int:
    return sum(flow_of(store).schedule_count() for store in shards)


def limited(shards: Shards, kind: str, cursor: int) -> Part[Load]:
    """The tenants or services that have a limit of their own."""
    part = _page_across_shards(shards, cursor, lambda flow, at: flow.limited(kind, at), lambda load: load.name)
    return part._replace(rows=[_with_all_reports(shards, kind, load) for load in sorted(part.rows, key=itemgetter(0))])


def pauses(shards: Shards, cursor: int) -> Part[Pause]:
    part = _page_across_shards(shards, cursor, FlowQueries.pauses, lambda pause: pause.name)
    return part._replace(rows=sorted(part.rows, key=lambda pause: (pause.kind, pause.name)))


def _with_all_reports(shards: Shards, kind: str, load: Load) -> Load:
    """In the limit of `*`, a usage counts as reported if any shard has had a report of it."""
    if shards.total == 1 or not (load.limit and load.limit.name == EVERY_TENANT and load.limit.unreported):
        return load
    copies = (flow_of(store).loads(kind, [EVERY_TENANT])[0].limit for store in shards.answering())
    return load._replace(limit=_joined([load.limit, *filter(None, copies)]))


def _merged_slice(
    shards: Shards,
    read: Callable[[FlowQueries, int, int], list[tuple[str, float]]],
    skip: int,
    most: int,
    *,
    descending: bool,
) -> list[str]:
    """A slice of the shards' sorted sets, merged. With several shards, each must give all before the slice too."""
    start = skip if shards.total == 1 else 0
    lists = (read(flow_of(store), start, skip - start + most) for store in shards)
    merged = heapq.merge(*lists, key=itemgetter(1, 0), reverse=descending)
    return [name for name, _ in islice(merged, skip - start, skip - start + most)]


def _page_across_shards(
    shards: Shards, cursor: int, read: Callable[[FlowQueries, int], Part[T]], name: Callable[[T], str]
) -> Part[T]:
    """Goes through the shards in turn, and leaves out copies. The cursor has a shard's number, and its own cursor."""
    (at, first), rows = divmod(cursor, shards.total), list[T]()
    for store in shards:
        if (number := store.shard.number) < first:
            continue
        if len(rows) >= HASH_PAGE:
            return Part(rows, str(number))
        part = read(flow_of(store), at if number == first else 0)
        rows += (row for row in part.rows if shards.of_name(name(row)) is store)
        if part.next:
            return Part(rows, str(int(part.next) * shards.total + number))
    return Part(rows, None)
