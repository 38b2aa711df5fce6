"""Reads the waits for a person: run by run, starting with the one that has waited longest."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from persistence.model.entries import Entry
from persistence.model.records import Request, to_score
from persistence.model.waits import as_request, traits_of
from persistence.queries.finding import EVERY_RUN, Finder, Place, Range, Wanted
from persistence.queries.journals import JournalQueries
from persistence.queries.paging import FIRST_PAGE_SIZE, PAGE_BYTES, PAGE_SIZE, Row
from persistence.redis.connection import Connection
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts

RUNS_COUNTED = 1000


class InboxPlace(NamedTuple):
    """Where a request stands, or stood. With no `request`, it is the place behind all of the run's requests."""

    run: Place
    request: str = ""  # see `order_of`


class InboxTotal(NamedTuple):
    requests: int
    is_exact: bool  # if not, `requests` is a lower bound


def order_of(request: Request) -> str:
    """A text by which the requests of one run sort."""
    return f"{to_score(request.requested_at):016}-{request.id}"


class InboxQueries(JournalQueries):
    def __init__(self, connection: Connection, keys: Keys, scripts: Scripts) -> None:
        super().__init__(connection, keys, scripts)
        self._finder = Finder(connection, keys, scripts)

    def requests(
        self, wanted: Wanted = EVERY_RUN, after: InboxPlace | None = None
    ) -> Iterator[tuple[InboxPlace, Request]]:
        if after and after.request:
            with self._connection.reach() as client:
                agent = client.hget(self._keys.run + after.run.run_id, "agent") or ""
            cut_off = Row(after.run.run_id, str(after.run.score), {"agent": agent})
            yield from (found for found in self._requests_of(iter([cut_off])) if found[0].request > after.request)
        runs = self._runs(wanted, after.run if after else None)
        yield from self._requests_of(row for row in runs if not (after and row.id == after.run.run_id))

    def total(self, wanted: Wanted = EVERY_RUN) -> InboxTotal:
        """Past `RUNS_COUNTED` runs, the others' requests are not read."""
        runs = list(islice(self._runs(wanted, None), RUNS_COUNTED + 1))
        counted = sum(1 for _ in self._requests_of(iter(runs[:RUNS_COUNTED])))
        if len(runs) <= RUNS_COUNTED or wanted != EVERY_RUN:
            return InboxTotal(counted, len(runs) <= RUNS_COUNTED)
        with self._connection.reach() as client:
            return InboxTotal(counted + max(client.zcard(self._keys.inbox) - RUNS_COUNTED, 0), False)

    def is_empty(self) -> bool:
        """Needs no encryption key."""
        return next(self._runs(EVERY_RUN, None), None) is None

    def place_of(self, run_id: str) -> Place | None:
        with self._connection.reach() as client:
            score = client.zscore(self._keys.inbox, run_id)
        return None if score is None else Place(score, run_id)

    def _runs(self, wanted: Wanted, after: Place | None) -> Iterator[Row]:
        return self._finder.rows(wanted, ["agent"], Range(self._keys.inbox), after=after, ascending=True)

    def _requests_of(self, runs: Iterator[Row]) -> Iterator[tuple[InboxPlace, Request]]:
        size = FIRST_PAGE_SIZE
        while page := list(islice(runs, size)):
            while page:
                read = self._scripts.read_on("read_requests", ids=[row.id for row in page], bytes=PAGE_BYTES).requests
                for row, texts in zip(page, read, strict=False):
                    # The script gives 0 for a run that has too many waits to read at once.
                    stored = self.scan(self._keys.requests + row.id).values() if texts == 0 else texts
                    waits = (Entry.decode(self._vault(row.id), text) for text in stored)
                    asked = (as_request(one, row.id, row.record["agent"]) for one in waits if traits_of(one).in_inbox)
                    yield from ((InboxPlace(Place.of(row), order_of(one)), one) for one in sorted(asked, key=order_of))
                del page[: len(read)]
            size = min(size * 2, PAGE_SIZE)
