"""The part of the client that waits for runs: `wait`, `result` and `stream`.

Each looks at the run once, which is enough for a run that has ended. Only then does it open a watch.
"""

import builtins
import math
import re
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, TypeVar, overload

from persistence.errors import Conflict, InvalidInput, RunNotFound
from persistence.model.records import Run, Status, StreamItem
from persistence.persister import patiently
from persistence.queries.output import StoredPage, read_pages, stored_result
from persistence.queries.watching import Watches
from persistence.store import Store
from runner.client.connect import PATIENCE_SECONDS
from runner.client.results import RunFailed, result_reader
from runner.client.session import Session
from runner.durations import Duration, to_timeout

T = TypeVar("T")

Statuses = tuple[Status, ...]

SETTLED: Statuses = ("completed", "cancelled", "dead")
AT_REST: Statuses = (*SETTLED, "waiting")


class Following(Session):
    def wait(self, run_id: str, timeout: Duration | None = None) -> Run:
        """Return the run once it is settled or waiting, or raise TimeoutError."""
        deadline = _deadline(timeout)
        with closing(self._statuses(run_id, AT_REST, deadline)) as statuses:
            while True:
                if next(statuses) in AT_REST and (run := self._whole_run(run_id, deadline)).status in AT_REST:
                    return run

    @overload
    def result(self, run_id: str, type: builtins.type[T], timeout: Duration | None = None) -> T: ...

    @overload
    def result(self, run_id: str, type: Any = Any, timeout: Duration | None = None) -> Any: ...

    def result(self, run_id: str, type: Any = Any, timeout: Duration | None = None) -> Any:
        """Wait until the run is settled, and return its result, validated as `type`.

        Raises `RunFailed` if the run is dead or cancelled, and TimeoutError if the timeout passes first.
        """
        deadline, read = _deadline(timeout), result_reader(run_id, type)
        with closing(self._statuses(run_id, SETTLED, deadline)) as statuses:
            while True:
                if (status := next(statuses)) == "completed":
                    return read(
                        self._reread(
                            run_id,
                            lambda store: stored_result(store.connection, store.keys, store.scripts.vault(run_id)),
                            deadline,
                        )
                    )
                # A dead run may have been redriven since its status was read.
                if status in SETTLED and (run := self._whole_run(run_id, deadline)).status in ("cancelled", "dead"):
                    raise RunFailed(run)

    def stream(self, run_id: str, after: str | None = None, *, follow: bool = True) -> Iterator[StreamItem]:
        """The run's stream, from its start or after an item's `cursor`, until the run is settled.

        Without `follow`, only the items that are there now.
        """
        last = _number_of(after)
        page = self._read_shard(run_id, _page_reader(run_id, last))
        if page.status and last > page.total:
            raise InvalidInput(f"The cursor {after} is past the end of the stream of run {run_id}, at {page.total}.")
        stored_at_first, vault = page.total, self._persister().shards.first.scripts.vault(run_id)
        with closing(self._pages(run_id, last, page, SETTLED, math.inf)) as pages:
            for page in pages:
                if page.total < last:
                    raise Conflict(f"Redis has lost items of the stream of run {run_id} that were read. Read it anew.")
                yield from page.items(vault, last)
                last = page.end
                if (page.status in SETTLED and last == page.total) or (not follow and last >= stored_at_first):
                    return

    def _statuses(self, run_id: str, until: Statuses, deadline: float) -> Generator[Status | None, None, None]:
        """The run's status, now and whenever it is one of `until`. It ends only by raising, as at the deadline."""
        page = self._read_shard(run_id, _page_reader(run_id, None))
        with closing(self._pages(run_id, None, page, until, deadline)) as pages:
            for page in pages:
                yield page.status
        raise TimeoutError(f"Run {run_id} is still {page.status}.")

    def _pages(
        self, run_id: str, after: int | None, page: StoredPage, until: Statuses, deadline: float
    ) -> Generator[StoredPage, None, None]:
        """`page`, and then each next one as it comes, until the deadline. With no `after`, pages have no items."""
        watch = None
        try:
            while page.status:
                is_last = time.monotonic() >= deadline
                yield page
                if is_last:
                    return
                after = None if after is None else page.end
                if watch is None and after is not None and after < page.total:  # a backlog needs no subscription
                    page = self._reread(run_id, _page_reader(run_id, after), deadline)
                    continue
                watch = watch or self._watches_of(run_id).open(run_id, until)
                if pushed := watch.next_page(after, deadline - time.monotonic()):
                    page = pushed
                    continue
                watch.close()  # the time is over, the client was closed, or the process has forked
                watch, page = None, self._reread(run_id, _page_reader(run_id, after), deadline)
            raise RunNotFound(run_id)
        finally:
            if watch:
                watch.close()

    def _whole_run(self, run_id: str, deadline: float) -> Run:
        return self._reread(run_id, lambda store: store.queries.run(run_id), deadline)

    def _watches_of(self, run_id: str) -> Watches:
        link = self._checked_link()
        return link.watches[link.persister.shards.of_run(run_id)]

    def _reread(self, run_id: str, query: Callable[[Store], T], deadline: float) -> T:
        """Read, and wait out an outage as a watch does. Only for a caller that has reached the store before."""
        store = self._persister().shards.of_run(run_id)
        patience = min(self.settings.store_wait, max(deadline - time.monotonic(), PATIENCE_SECONDS))
        return patiently(lambda: query(store), patience)


def _page_reader(run_id: str, after: int | None) -> Callable[[Store], StoredPage]:
    return lambda store: read_pages(store.scripts, [(run_id, after)]).pages[0]


def _deadline(timeout: Duration | None) -> float:
    return math.inf if (seconds := to_timeout(timeout)) is None else time.monotonic() + seconds


def _number_of(cursor: str | None) -> int:
    if cursor is None:
        return 0
    if not (isinstance(cursor, str) and re.fullmatch("[0-9]{1,15}", cursor)):
        raise InvalidInput(f"{cursor!r:.60} is not a cursor. Give the `cursor` of the last item that you have.")
    return int(cursor)
