"""The part of the client that finds runs and requests."""

import builtins
import math
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from persistence.errors import Conflict, InvalidInput, RunNotFound
from persistence.model.records import STATUSES, Request, RunSummary, Status, to_score
from persistence.queries.excerpts import Excerpt, read_excerpt
from persistence.queries.finding import Place, Wanted
from persistence.queries.inbox import InboxPlace, InboxTotal, order_of
from persistence.queries.runs import ordering
from persistence.shards import listing
from persistence.shards.shards import Shards
from runner.client.bookmarks import Bookmarks, as_text
from runner.client.filters import check_limit, wanted_runs
from runner.client.session import Session
from runner.durations import Duration

T = TypeVar("T")

SHORTEST_PREFIX_OF_DIGITS = 6
WHOLE_ID = 20
ODDS_AGAINST_A_CHANCE_MATCH = 1000

_INBOX = "inbox"


class Found(NamedTuple, Generic[T]):
    items: list[T]
    next: str | None  # the `before` or `after` of the next page, if there is one


class Hit(NamedTuple):
    """One thing that a searched text names: a `key`, `tenant`, `tag`, `agent` or `queue`, with its number of runs."""

    kind: str
    name: str  # of a tag, with "=" and its value
    runs: int


class Finding(Session):
    def list(
        self,
        *,
        status: Status | None = None,
        agent: str | None = None,
        tenant: str | None = None,
        tags: Mapping[str, str] | None = None,
        queue: str | None = None,
        parent: str | None = None,
        key: str | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        before: str | None = None,
        limit: int | None = 50,
    ) -> builtins.list[RunSummary]:
        """The newest runs that match every filter. For the next page, give the last run's id as `before`.

        `since` and `until` are times of creation: datetimes, or durations ago.
        """
        wanted = wanted_runs(
            agent=agent, tenant=tenant, tags=tags, queue=queue, parent=parent, key=key, since=since, until=until
        )
        return self._runs(status, wanted, before, limit).items

    def inbox(
        self,
        *,
        agent: str | None = None,
        tenant: str | None = None,
        tags: Mapping[str, str] | None = None,
        after: Request | str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Request]:
        """The approvals and questions that wait for a person, oldest first.

        For the next page, give the last request as `after`, even if it has been answered since.
        """
        return self._requests(wanted_runs(agent=agent, tenant=tenant, tags=tags), after, limit).items

    def _runs(self, status: Status | None, wanted: Wanted, before: str | None, limit: int | None) -> Found[RunSummary]:
        if status is not None and status not in STATUSES:
            raise InvalidInput(f"There is no status {status!r}. There are: {', '.join(STATUSES)}.")
        order = ordering(status, wanted)
        start = None if before is None else self._place_of_run(order, before)
        rows, more = self._list(lambda shards: _page(listing.runs(shards, status, wanted, start), limit), wanted.tenant)
        self._bookmarks.note(order, ((run.id, as_text(place)) for place, run in rows))
        runs = self._read(lambda shards: listing.with_holds(shards, [run for _, run in rows]))
        return Found(runs, as_text(rows[-1][0]) if more and rows else None)

    def _requests(self, wanted: Wanted, after: Request | str | None, limit: int | None) -> Found[Request]:
        start = None if after is None else self._place_of_request(after)
        rows, more = self._list(lambda shards: _page(listing.requests(shards, wanted, start), limit), wanted.tenant)
        self._bookmarks.note(_INBOX, ((name, as_text(*place)) for place, one in rows for name in (one.run, one.id)))
        return Found([request for _, request in rows], as_text(*rows[-1][0]) if more and rows else None)

    def _inbox_total(self, wanted: Wanted) -> InboxTotal:
        return self._list(lambda shards: listing.inbox_total(shards, wanted), wanted.tenant)

    def _excerpt(self, run_id: str, until: datetime | None = None) -> Excerpt:
        """A run with its events. Of a long one, only the latest steps and events up to `until`."""
        return self._read_shard(run_id, lambda store: read_excerpt(store.queries, store.scripts, run_id, until))

    def _search(self, text: str) -> builtins.list[Hit]:
        """A tag is found by its name and value, or by its value alone."""

        def search(shards: Shards) -> builtins.list[Hit]:
            asked = {(kind, text): Wanted(**{kind: text}) for kind in ("key", "tenant", "agent", "queue")}  # type: ignore[arg-type]
            tags = [(name, text) for name in listing.tag_names(shards)]
            tags += re.findall(r"^([^=]+?)\s*=\s*(.+)$", text)
            asked |= {("tag", f"{name}={value}"): Wanted(tags={name: value}) for name, value in tags}
            counts = listing.counts(shards, [*asked.values()])
            return [Hit(*what, runs) for what, runs in zip(asked, counts, strict=True) if runs]

        return self._list(search)

    def _whole_id(self, prefix: str) -> str:
        """The one run id that starts with `prefix`. One so short that it could be an order number is refused."""
        found = self._ids_starting_with(prefix, 3)
        if not found:
            raise RunNotFound(prefix)
        if len(found) > 1:
            raise InvalidInput(f"More than one run's id starts with {prefix}: {', '.join(found)}. Give more of it.")
        if found != [prefix] and len(prefix) < (shortest := shortest_prefix(prefix, self._list(listing.count))):
            raise InvalidInput(
                f"{prefix} is so short that it may begin a run's id by chance. Give {shortest} characters or more.\n"
                "To find a run by a tag or its key: runner list --tag NAME=VALUE, or --key KEY"
            )
        return found[0]

    def _ids_starting_with(self, prefix: str, most: int) -> builtins.list[str]:
        if len(prefix) == WHOLE_ID:
            return self._read_run(prefix, lambda queries: queries.finder.ids_starting_with(prefix, most))
        return self._list(lambda shards: listing.ids_starting_with(shards, prefix, most))

    def _completed_id(self, given: str | None) -> str | None:
        """Like `_whole_id`, but a whole id is not looked up, so it may name a run that is gone."""
        return given if given is None or len(given) >= WHOLE_ID else self._whole_id(given)

    @cached_property
    def _bookmarks(self) -> Bookmarks:
        return Bookmarks()

    def _place_of_run(self, status: Status | None, before: str) -> Place:
        if known := self._bookmarks.find(status, _check_id(before, "before")):
            return known.run
        if place := self._read_run(before, lambda queries: queries.place_of(before, status)):
            return place
        raise Conflict(f"Run {before} has not been {status}, so no page of such runs comes after it.")

    def _place_of_request(self, after: Request | str) -> InboxPlace:
        given = after.id if isinstance(after, Request) else _check_id(after, "after")
        if known := self._bookmarks.find(_INBOX, given):
            return known
        run_id = after.run if isinstance(after, Request) else after
        place = self._read_run(run_id, lambda queries: queries.inbox.place_of(run_id))
        if isinstance(after, Request):
            asked = Place(to_score(after.requested_at), run_id)
            return InboxPlace(min(asked, place or asked), order_of(after))
        if place is None:
            raise Conflict(f"No run {after} is in the inbox, so it is not known where the next page begins.")
        return InboxPlace(place)


def _page(rows: Iterable[T], limit: int | None) -> tuple[list[T], bool]:
    """The first `limit` rows, and whether more follow."""
    rest = iter(rows)
    return list(islice(rest, check_limit(limit))), next(rest, None) is not None


def shortest_prefix(prefix: str, runs: int) -> int:
    by_odds = math.ceil(math.log(max(runs, 1) * ODDS_AGAINST_A_CHANCE_MATCH, 16))
    return max(by_odds, SHORTEST_PREFIX_OF_DIGITS) if prefix.isdecimal() else by_odds


def _check_id(given: str, what: str) -> str:
    if not (isinstance(given, str) and given.isprintable() and given):
        raise InvalidInput(f"{what} is {given!r:.60}. Give the id of the last one on the page before.")
    return given
