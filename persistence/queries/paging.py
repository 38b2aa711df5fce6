"""Walks an index of runs in bounded pages, and reads records as lists show them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from persistence.model.encryption import Vault
from persistence.model.events import decode_failure
from persistence.model.options import Flow, decode_tags
from persistence.model.records import to_datetime
from persistence.redis.scripts import Scripts

FIRST_PAGE_SIZE = 8
PAGE_SIZE = 256
PAGE_BYTES = 512 * 1024  # a page of anything ends with the item that passes this
PAST_EVERY_ITEM = 10**15  # a position beyond the end of any list

_MOMENTS = ("created_at", "started_at", "finished_at")
_DUE = ("wake_at", "due_at")  # the first is format 2's, and the second is a time only in a run that is not adopted yet
_OUTCOME = ("status", "reason", "attempt", "degraded", "failure", "group")
SUMMARY_FIELDS = ("agent", "queue", "flow", "tags", "parent", *_OUTCOME, *_MOMENTS, *_DUE)

Scores = tuple[str, str]
ALL_SCORES = ("-inf", "+inf")


class Row(NamedTuple):
    id: str
    score: str
    record: dict[str, str]


def walk(
    scripts: Scripts,
    index: str,
    fields: Sequence[str],
    scores: Scores,
    *,
    ascending: bool = False,
    beside: int = 1,
) -> Iterator[Row]:
    """`beside` is how many walks are being merged. Their pages shrink, so that together they take no more memory."""
    # Pages go by score, not by rank, so runs that leave the index meanwhile make the walk skip no others.
    # Runs that share the last score are read again, and dropped here.
    command, (score, end) = ("ZRANGEBYSCORE", scores) if ascending else ("ZREVRANGEBYSCORE", scores[::-1])
    page, seen = min(FIRST_PAGE_SIZE, PAGE_SIZE), set[str]()
    while True:
        room = {"size": page + len(seen), "seen": len(seen), "bytes": PAGE_BYTES}
        reply = scripts.read_on(
            "page", command=command, index=index, from_score=score, to_score=end, fields=fields, **room
        )
        for run_id, run_score, values in reply.rows:
            if run_score != score:
                score, seen = run_score, set()
            if run_id not in seen:
                seen.add(run_id)
                yield Row(run_id, score, record_of(fields, values))
        if not reply.may_have_more:
            return
        page = min(page * 4, PAGE_SIZE, max(PAGE_SIZE * 16 // beside, FIRST_PAGE_SIZE))


def with_records(scripts: Scripts, rows: Iterator[Row], fields: Sequence[str]) -> Iterator[Row]:
    """The rows, with these fields of their records. A run that is gone has none."""
    size = FIRST_PAGE_SIZE
    while page := list(islice(rows, size)):
        while ids := [row.id for row in page]:
            records = scripts.read_on("read_records", ids=ids, fields=fields, bytes=PAGE_BYTES).records
            for row, values in zip(page, records, strict=False):
                yield row._replace(record=record_of(fields, values))
            del page[: len(records)]
        size = min(size * 2, PAGE_SIZE)


def record_of(fields: Sequence[str], values: Sequence[str | None]) -> dict[str, str]:
    return {name: value for name, value in zip(fields, values, strict=False) if value}


def summary_of(vault: Vault, record: Mapping[str, Any]) -> dict[str, Any]:
    def number(name: str) -> int:
        return int(text) if (text := record.get(name, "")).isdecimal() else 0

    return {
        "id": vault.owner,
        "agent": record.get("agent", ""),
        "queue": record.get("queue", ""),
        "status": record["status"],
        "reason": record.get("reason"),
        "attempt": number("attempt"),
        "degraded": number("degraded"),
        "failure": decode_failure(vault, record["failure"]) if "failure" in record else None,
        "group": record.get("group"),
        **{name: moment(record.get(name)) for name in _MOMENTS},
        "due_at": None if "finished_at" in record else moment(record.get("wake_at") or record.get("due_at")),
        **Flow.decode(record.get("flow", ""))._asdict(),
        "tags": decode_tags(record.get("tags")),
        "parent": record.get("parent"),
    }


def moment(text: str | None) -> datetime | None:
    return to_datetime(int(text)) if text and text.isdecimal() and len(text) < 18 else None
