"""Finds dead letters through the groups that they were put in as they died, so no question reads them all."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from persistence.model.events import decode_failure
from persistence.model.records import DeadLetterGroup, FailureCount, to_datetime, to_score
from persistence.queries.finding import EVERY_RUN, Finder, Range, Wanted, scores_between
from persistence.queries.paging import PAGE_BYTES, Row, Scores, walk, with_records
from persistence.redis.connection import Connection
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts

GROUPS_PER_CALL = 50
FAILURE_COUNTS_KEPT_HOURS = 48

_MINUTE = 60_000_000


class _Kind(NamedTuple):
    agent: str
    reason: str
    category: str | None
    type: str | None


class _Tally(NamedTuple):
    """The chosen runs of one group."""

    group: str
    runs: int
    first_death: int | str
    last_death: int | str
    latest_run: str
    latest_failure: str  # as it is stored


@dataclass(frozen=True, slots=True)
class Filter:
    """Chooses dead letters. A field that is None matches all. Both times are of death, and are included."""

    group: str | None = None
    agent: str | None = None
    reason: str | None = None
    category: str | None = None
    type: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    runs: Wanted = EVERY_RUN

    @property
    def wanted(self) -> tuple[str | None, ...]:
        return self.group, self.agent, self.reason, self.category, self.type

    @property
    def scores(self) -> Scores:
        return scores_between(self.since, self.until)


class DeadLetterIndex:
    def __init__(self, connection: Connection, keys: Keys, scripts: Scripts) -> None:
        self._connection = connection
        self._keys = keys
        self._scripts = scripts
        self._finder = Finder(connection, keys, scripts)

    def rows(self, chosen: Filter, fields: Sequence[str] = (), *, oldest_first: bool = False) -> Iterator[Row]:
        """Each row's score is its run's time of death."""
        if chosen.runs != EVERY_RUN:
            return self._rows_by_index(chosen, fields, oldest_first)
        indexes = [self._keys.dead_letters]
        if any(one is not None for one in chosen.wanted):
            indexes = [self._keys.group + group for group in self._matching(chosen)]
        walks = (
            walk(self._scripts, index, fields, chosen.scores, ascending=oldest_first, beside=len(indexes))
            for index in indexes
        )
        return heapq.merge(*walks, key=lambda row: float(row.score), reverse=not oldest_first)

    def groups(self, chosen: Filter) -> list[DeadLetterGroup]:
        """Largest first."""
        matching, found = self._matching(chosen), []
        tallies = self._tally_groups(list(matching), chosen) if chosen.runs == EVERY_RUN else self._tally_rows(chosen)
        for group, count, first, last, latest, stored_failure in tallies:
            if group in matching:  # the group may have been formed after `matching` was read
                kind, mixed = matching[group]
                failure = decode_failure(self._scripts.vault(latest), stored_failure)
                message = failure.message if kind.type else "Cancelled while a write was out."
                times = to_datetime(int(first)), to_datetime(int(last))
                found.append(DeadLetterGroup(group, count, *kind, message, mixed, *times, latest))
        return sorted(found, key=lambda group: (group.count, group.last), reverse=True)

    def _tally_groups(self, ids: list[str], chosen: Filter) -> Iterator[_Tally]:
        low, high = chosen.scores
        while ids:
            reply = self._scripts.call("groups", low=low, high=high, bytes=PAGE_BYTES, groups=ids[:GROUPS_PER_CALL])
            del ids[: reply.covered]
            yield from map(_Tally._make, reply.rows)

    def _tally_rows(self, chosen: Filter) -> Iterator[_Tally]:
        """No group knows its runs' tenants and tags, so each of the chosen runs is counted."""
        counts, first, latest = Counter[str](), dict[str, Row](), dict[str, Row]()
        for row in self._rows_by_index(chosen, (), oldest_first=False):
            group = row.record["group"]
            counts[group] += 1
            first[group], latest[group] = row, latest.get(group, row)
        for group, row in zip(latest, with_records(self._scripts, iter(latest.values()), ["failure"]), strict=True):
            times = int(float(first[group].score)), int(float(row.score))
            yield _Tally(group, counts[group], *times, row.id, row.record.get("failure", ""))

    def _rows_by_index(self, chosen: Filter, fields: Sequence[str], oldest_first: bool) -> Iterator[Row]:
        groups = self._matching(chosen)
        listing = Range(self._keys.group + min(groups) if len(groups) == 1 else self._keys.dead_letters, *chosen.scores)
        rows = self._finder.rows(chosen.runs, ("group", *fields), listing, ascending=oldest_first)
        return (row for row in rows if row.record.get("group") in groups) if groups else iter(())

    def failure_counts(self, since: datetime) -> list[FailureCount]:
        first = to_score(since) // _MINUTE
        this_hour = self._scripts.now() // (60 * _MINUTE)
        with self._connection.reach() as client:
            hours = range(max(first // 60, this_hour - FAILURE_COUNTS_KEPT_HOURS), this_hour + 1)
            fields = {
                field: int(count)
                for hour in hours
                for field, count in client.hscan_iter(f"{self._keys.failures}{hour}", count=1000)
            }
        counts = []
        for field, count in fields.items():
            minute, cause = field.split(" ", 1)
            if int(minute) >= first:
                counts.append(FailureCount(to_datetime(int(minute) * _MINUTE), cause, count))
        return sorted(counts, key=lambda one: (one.at, one.cause))

    def _matching(self, chosen: Filter) -> dict[str, tuple[_Kind, bool]]:
        with self._connection.reach() as client:
            described = dict(client.hscan_iter(self._keys.groups, count=1000))
        matching = {}
        for group, text in described.items():
            agent, reason, cause = text[1:].split("\n")
            kind = _Kind(agent, reason, *json.loads(cause))
            if all(wanted in (None, found) for wanted, found in zip(chosen.wanted, (group, *kind), strict=True)):
                matching[group] = kind, text[0] == "1"
        return matching
