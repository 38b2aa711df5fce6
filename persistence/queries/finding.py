"""Finds the runs that match a filter without reading the others.

An index is a sorted set of runs by time of creation, one for each agent, queue, tenant, parent, enqueue key and tag. A
run joins its indexes when it is enqueued and leaves them when it is erased, so no other transition pays for them. A
filter is an intersection of indexes, which is read in short calls by walking the smallest.

A *listing* is a sorted set with an order of its own: a status, the inbox or the dead letters. Two walks then race. One
goes along the listing, and is quick if many runs match. The other gathers all matches from the smallest index and sorts
them, and is quick if that index is small.

Scripts of format 1 know no index. A mark says up to which time every run is indexed, and the migration and each sweep
move it past the runs that such scripts have created. While a run lies beyond the mark, the indexes that it could be in
are not used, and records are compared instead.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import NamedTuple

from persistence.errors import StoreUnavailable
from persistence.model.records import to_score
from persistence.queries.paging import ALL_SCORES, Row, Scores, with_records
from persistence.redis.connection import Connection
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts

FIRST_LOOK_RUNS, LONGEST_LOOK_RUNS = 64, 2048  # how many runs one call to Redis looks at
TAG_NAMES_SEARCHED = 2000
PURGED_IDS_SKIPPED = 10  # which a client of format 1 has left in the index of ids


@dataclass(frozen=True, slots=True)
class Wanted:
    """Chooses runs. A field that is None matches all. Both times are of creation, and are included."""

    agent: str | None = None
    queue: str | None = None
    key: str | None = None
    tenant: str | None = None
    parent: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None


EVERY_RUN = Wanted()


class Place(NamedTuple):
    """Where a run stands, or stood, in a sorted set."""

    score: float  # microseconds, or infinity for some runs of format 1
    run_id: str

    @staticmethod
    def of(row: Row) -> "Place":
        return Place(float(row.score), row.id)


class Range(NamedTuple):
    key: str
    low: str = ALL_SCORES[0]
    high: str = ALL_SCORES[1]


def scores_between(since: datetime | None, until: datetime | None) -> Scores:
    return str(to_score(since)) if since else ALL_SCORES[0], str(to_score(until)) if until else ALL_SCORES[1]


class Finder:
    def __init__(self, connection: Connection, keys: Keys, scripts: Scripts) -> None:
        self._connection = connection
        self._keys = keys
        self._scripts = scripts

    def rows(
        self,
        wanted: Wanted,
        fields: Sequence[str],
        listing: Range | None = None,
        *,
        after: Place | None = None,
        ascending: bool = False,
        by_creation: bool = False,
    ) -> Iterator[Row]:
        """The matching runs with these fields of their records. With a `listing`, only its runs, in its order."""
        # Runs of format 1 have only these of the fields that a filter can name.
        old = {name: value for name in ("agent", "queue", "key") if (value := getattr(wanted, name)) is not None}
        indexes = self._indexes(wanted)
        sizes, all_indexed = self._sizes([*indexes, *filter(None, [listing])])
        if not all_indexed:
            indexes = self._indexes(wanted, old=False)
            sizes, _ = self._sizes([*indexes, *filter(None, [listing])])
        indexes.sort(key=sizes.__getitem__)

        found: Iterator[Row]
        if listing is None:
            found = chain.from_iterable(self._intersect(indexes, after, ascending, same_scores=True))
        elif by_creation:
            found = self._race_walks(indexes[0], [listing, *indexes[1:]], after, ascending)
        elif indexes == [Range(self._keys.runs)]:
            found = chain.from_iterable(self._intersect([listing], after, ascending))
        elif sizes[listing] <= sizes[indexes[0]]:
            found = chain.from_iterable(self._intersect([listing, *indexes], after, ascending))
        else:
            found = self._race_walks(listing, indexes, after, ascending)
        for row in with_records(self._scripts, found, ("status", *old, *fields)):
            if not row.record:
                self._drop_purged(row.id, indexes)
            elif old.items() <= row.record.items():
                yield row

    def counts(self, filters: Sequence[Wanted]) -> list[int]:
        """For each filter, how many runs its smallest index has. That is exact for a filter of one field."""
        indexes = [self._indexes(wanted) for wanted in filters]
        sizes, _ = self._sizes(list(chain.from_iterable(indexes)))
        return [min(map(sizes.__getitem__, of_one)) for of_one in indexes]

    def ids_starting_with(self, prefix: str, most: int) -> list[str]:
        keys, (_, all_indexed) = self._keys, self._sizes([])
        with self._connection.reach() as client:
            if client.zscore(keys.runs, _as_key(prefix)) is not None:
                return [prefix]
            if not re.fullmatch("[0-9a-f]+", prefix):
                return []
            if not all_indexed:
                return sorted({found for found, _ in islice(client.zscan_iter(keys.runs, f"{prefix}*", 5000), most)})
            ids = client.zrangebylex(keys.ids, f"[{prefix}", f"({prefix}~", 0, most + PURGED_IDS_SKIPPED)
            return [run_id for run_id in ids if client.zscore(keys.runs, run_id) is not None][:most]

    def tag_names(self) -> list[str]:
        with self._connection.reach() as client:
            named = islice(client.hscan_iter(self._keys.tag_names, count=500), TAG_NAMES_SEARCHED)
            return sorted({name for name, _ in named})

    def _indexes(self, wanted: Wanted, *, old: bool = True) -> list[Range]:
        """The indexes to intersect, at least one. Without `old`, none that a run of format 1 may be missing from."""
        keys = self._keys
        named = [(keys.tenant_index, wanted.tenant), (keys.parent_index, wanted.parent)]
        named += ((keys.tag_index, f"{name}={value}") for name, value in wanted.tags.items())
        if old:
            named += (keys.agent_index, wanted.agent), (keys.queue_index, wanted.queue), (keys.key_index, wanted.key)
        indexes = [_as_key(f"{prefix}{name}") for prefix, name in named if name is not None]
        return [Range(key, *scores_between(wanted.since, wanted.until)) for key in indexes or [keys.runs]]

    def _sizes(self, ranges: Sequence[Range]) -> tuple[dict[Range, int], bool]:
        """How many runs each range has, and whether every run is in its indexes."""
        reply = self._scripts.read_on("count_ranges", ranges=ranges)
        return dict(zip(ranges, reply.counts, strict=True)), bool(reply.all_indexed)

    def _race_walks(self, listing: Range, indexes: list[Range], after: Place | None, ascending: bool) -> Iterator[Row]:
        along_listing = self._intersect([listing, *indexes], after, ascending)
        along_index = self._intersect([indexes[0], listing, *indexes[1:]], None, ascending, scored_by=2)
        gathered: list[Row] = []
        for rows in along_listing:
            yield from rows
            after = Place.of(rows[-1]) if rows else after
            if (more := next(along_index, None)) is None:
                rest = (row for row in gathered if after is None or _precedes(after, Place.of(row), ascending))
                yield from sorted(rest, key=Place.of, reverse=not ascending)
                return
            gathered += more

    def _intersect(
        self,
        ranges: Sequence[Range],
        after: Place | None,
        ascending: bool,
        *,
        scored_by: int = 1,
        same_scores: bool = False,
    ) -> Iterator[list[Row]]:
        """Walks the first range, and gives for each call to Redis the runs that are in all the others too."""
        terms = {"ranges": ranges, "ascending": ascending, "scored_by": scored_by, "same_scores": same_scores}
        (score, run_id), size = after or ("", ""), FIRST_LOOK_RUNS
        while run_id is not None:
            reply = self._scripts.read_on("intersect", after_score=score, after_id=run_id, size=size, **terms)
            yield [Row(found, found_score, {}) for found, found_score in reply.rows]
            score, run_id, size = reply.last_score, reply.last_id, min(size * 2, LONGEST_LOOK_RUNS)

    def _drop_purged(self, run_id: str, indexes: Sequence[Range]) -> None:
        """A client of format 1 leaves a run in its indexes when it purges it. The first list to meet it removes it."""
        with suppress(StoreUnavailable), self._connection.reach() as client:  # the Redis user may be read-only
            if client.zscore(self._keys.runs, run_id) is None:
                for key in self._keys.ids, *(index.key for index in indexes):
                    client.zrem(key, run_id)


def _as_key(text: str) -> str:
    """Escapes lone surrogates, which cannot be sent to Redis. No stored name has any, so nothing then matches."""
    return text.encode(errors="backslashreplace").decode()


def _precedes(one: Place, other: Place, ascending: bool) -> bool:
    return one < other if ascending else one > other
