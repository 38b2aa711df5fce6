"""Removes runs so that no byte of their data is left in Redis.

Most of a run is under its own keys, which one script removes. The rest is in the stream of all events, where XDEL and
trimming only mark an entry as deleted. So that script also lists the run for a *scrub*. A pass of the scrub copies the
stream in batches, with the same ids and without the listed runs' entries, and puts the copy in its place when it
reaches the tail. Runs that are listed meanwhile wait for the next pass.

A run that is gone or damaged has no record to say which indexes have it, or which parent keeps its ending. For such
runs, the pass first searches all keys.

The scrub's state is in Redis, so any number of processes may take part, and any may be killed. A sweep takes over a
scrub that its client has abandoned.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from persistence.model.events import detail
from persistence.queries.finding import Range
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts, Verdict

BATCH_RUNS = 100
SCRUB_ENTRIES = 500
SCRUB_BYTES = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Order:
    """What an operator asked of an erasure."""

    audit: dict[str, Any]
    cancel: bool = False
    force: bool = False
    dry_run: bool = False


class Matching(NamedTuple):
    """The runs that are in all of `indexes`, and were created by `up_to`. With no index, there are none."""

    indexes: list[str]
    up_to: str


class Target(NamedTuple):
    run_id: str
    children_up_to: str = ""  # a time of creation: the run's children up to then have been handled already


class Outcome(NamedTuple):
    """What became of one `Target`. `why` is "" if the run was erased, and else the reason for skipping it.

    Two reasons ask for the run to be sent once more: "again" at once, and "descend" after its children.
    """

    why: str
    children_up_to: str = ""
    copied_by: Sequence[str] = ()  # its parent, and runs that sent it messages
    schedule: str = ""


class Erasure:
    def __init__(self, keys: Keys, scripts: Scripts) -> None:
        self._keys = keys
        self._scripts = scripts

    def matching(self, tenant: str | None, tags: Mapping[str, str]) -> Matching:
        """The runs that have this tenant and these tags. Those that are created later are left out."""
        indexes = [] if tenant is None else [self._keys.tenant_index + tenant]
        indexes += (f"{self._keys.tag_index}{name}={value}" for name, value in tags.items())
        up_to = self._scripts.call("read_latest_creation").created_at
        sizes = self._scripts.call("count_ranges", ranges=[*map(Range, indexes)]).counts
        return Matching([index for _, index in sorted(zip(sizes, indexes, strict=True))], up_to)

    def pages(self, matching: Matching, *, oldest_first: bool) -> Iterator[list[str]]:
        """Unlike a listing, this includes runs whose records are damaged or were set aside."""
        if matching.indexes:
            yield from self._walk([Range(index, high=matching.up_to) for index in matching.indexes], oldest_first)
            yield from self._scan(self._keys.set_aside, matching.indexes)

    def children(self, run_id: str) -> Iterator[list[str]]:
        """Pages of a run's children, with the removed ones through which it has descendants."""
        stored = self._walk([Range(self._keys.parent_index + run_id)], ascending=True)
        # The removed ones go first: a stored child that is erased may join them, and must not be met twice.
        yield from self._scan(self._keys.gone_children + run_id)
        yield from stored

    def dependants_among(self, children: Sequence[str], but: Matching) -> list[str]:
        """The children that are erased with their parent, and are not chosen by `but` themselves."""
        return list(self._scripts.read_on("read_dependants", children=children, **but._asdict()).ids)

    def cancel_each(self, run_ids: Sequence[str], order: Order) -> None:
        self._scripts.call("cancel_each_if_unsettled", ids=run_ids, detail=self._detail(order))

    def erase_each(self, targets: Sequence[Target], order: Order) -> list[Outcome]:
        terms = {"may_cancel": order.cancel, "force": order.force, "dry_run": order.dry_run}
        reply = self._scripts.call("erase_if_settled", runs=targets, detail=self._detail(order), **terms)
        return [Outcome(*row) for row in reply.outcomes]

    def search_for(self, run_ids: Sequence[str]) -> None:
        """Have the next scrub search this shard's keys for traces of these runs of other shards, which are gone."""
        self._scripts.call("search_for", ids=run_ids)

    def settings_of(self, tenant: str) -> tuple[bool, bool]:
        """Whether the tenant has a limit of its own, and whether it is paused."""
        reply = self._scripts.call("read_tenant_settings", tenant=tenant)
        return bool(reply.has_limit), bool(reply.is_paused)

    def drop_meters(self, tenant: str) -> None:
        """Drop the tenant's meters, unless it still has a run or a limit of its own."""
        self._scripts.call("drop_meters_if_no_run", tenant=tenant)

    def scrub_some(self) -> str | None:
        return scrub_some(self._scripts, attended=True)

    def _detail(self, order: Order) -> str:
        return detail(self._scripts.vault(), order.audit)

    def _walk(self, ranges: Sequence[Range], ascending: bool) -> Iterator[list[str]]:
        terms = {"ranges": ranges, "ascending": ascending, "size": BATCH_RUNS, "scored_by": 1, "same_scores": True}
        after: dict[str, str | None] = {"after_score": "", "after_id": ""}
        while after["after_id"] is not None:
            reply = self._scripts.read_on("intersect", **after, **terms)
            after = {"after_score": reply.last_score, "after_id": reply.last_id}
            if reply.rows:
                yield [run_id for run_id, _ in reply.rows]

    def _scan(self, key: str, indexes: Sequence[str] = ()) -> Iterator[list[str]]:
        cursor = None
        while cursor != "0":
            reply = self._scripts.read_on("scan_runs", key=key, cursor=cursor or "0", size=BATCH_RUNS, indexes=indexes)
            cursor = reply.cursor
            if reply.ids:
                yield reply.ids


def scrub_some(scripts: Scripts, *, attended: bool) -> str | None:
    """Do a batch of the scrub. Returns a name for the pass that it belongs to, or None if nothing is left to scrub.

    `attended` says that the caller will see the scrub through, so that no sweep takes it over yet.
    """
    reply = scripts.call("scrub", attended=attended, room=SCRUB_ENTRIES, bytes=SCRUB_BYTES)
    return None if reply.verdict is Verdict.MISSING else str(reply.pass_name)
