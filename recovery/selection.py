"""The dead letters that an operator has chosen: by name, or by a filter."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from persistence.dead_letter_index import Filter
from persistence.entries import Letter
from persistence.paging import SUMMARY_FIELDS, summaries
from persistence.records import DeadLetterGroup, RunSummary
from persistence.store import Store


@dataclass(frozen=True, slots=True)
class Selection:
    """`limit` keeps the latest."""

    runs: Sequence[str] | None = None
    filter: Filter = field(default_factory=Filter)
    limit: int | None = None

    def summaries(self, store: Store) -> Iterator[RunSummary]:
        """Latest first, or as they were named."""
        if self.runs is not None:
            return (run for run in map(store.queries.summary, self.runs) if run.group)
        return islice(summaries(store.dead_letters.rows(self.filter, SUMMARY_FIELDS)), self.limit)

    def groups(self, store: Store) -> list[DeadLetterGroup]:
        """Largest first."""
        whole = store.dead_letters.groups(self.filter)
        if self.runs is None and self.limit is None:
            return whole
        members = defaultdict[str | None, list[RunSummary]](list)
        for run in self.summaries(store):
            members[run.group].append(run)
        parts = (_narrowed(group, members[group.id]) for group in whole if group.id in members)
        return sorted(parts, key=lambda group: group.count, reverse=True)

    def letters(self, store: Store) -> tuple[int, Iterator[Letter]]:
        """How many there are now, and those, oldest first. Runs that die meanwhile are no part of it."""
        if self.runs is not None:
            return len(self.runs), map(Letter, self.runs)
        if self.limit is not None:
            latest = [Letter(row.id, row.score) for row in islice(store.dead_letters.rows(self.filter), self.limit)]
            return len(latest), reversed(latest)
        if not (groups := store.dead_letters.groups(self.filter)):
            return 0, iter(())
        rows = store.dead_letters.rows(replace(self.filter, until=max(one.last for one in groups)), oldest_first=True)
        return sum(group.count for group in groups), (Letter(row.id, row.score) for row in rows)


def _narrowed(group: DeadLetterGroup, runs: list[RunSummary]) -> DeadLetterGroup:
    deaths = {run.finished_at or group.last: run for run in runs}
    latest = deaths[max(deaths)]
    message = latest.failure.message if latest.failure and group.type else group.message
    return replace(group, count=len(runs), first=min(deaths), last=max(deaths), latest=latest.id, message=message)
