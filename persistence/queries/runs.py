"""Reads runs: one, lists of them, the inbox and the overview."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from persistence.errors import Conflict, InvalidInput, RunNotFound
from persistence.model.encryption import Vault
from persistence.model.entries import BUDGET, STEP_EFFECTS, Entry
from persistence.model.messages import StoredMessage
from persistence.model.options import decode_budget
from persistence.model.payload import from_stored
from persistence.model.records import (
    Event,
    Message,
    Overview,
    Request,
    Run,
    RunSummary,
    Status,
    Step,
)
from persistence.model.waits import as_request, traits_of
from persistence.queries.events import history_pages, stream_page
from persistence.queries.finding import EVERY_RUN, Finder, Place, Range, Wanted, scores_between
from persistence.queries.inbox import InboxQueries
from persistence.queries.journals import JournalQueries
from persistence.queries.overview import read_overview
from persistence.queries.paging import PAGE_SIZE, SUMMARY_FIELDS, moment, record_of, summary_of
from persistence.redis.connection import Connection
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts, Verdict

# For each status, the record's fields that say when its run last entered that status. The first that is set counts.
_ENTERED: dict[Status | None, tuple[str, ...]] = {
    "queued": ("queued_at", "created_at"),
    "running": ("started_at",),
    "waiting": ("waiting_at",),
    "dead": ("died_at",),
}


class Queries(JournalQueries):
    def __init__(self, connection: Connection, keys: Keys, scripts: Scripts) -> None:
        super().__init__(connection, keys, scripts)
        self.finder = Finder(connection, keys, scripts)
        self.inbox = InboxQueries(connection, keys, scripts)

    def status(self, run_id: str) -> Status:
        with self._connection.reach() as client:
            status: Status | None = client.hget(self._keys.run + run_id, "status")
        if status is None:
            raise RunNotFound(run_id)
        return status

    def summary(self, run_id: str) -> RunSummary:
        with self._connection.reach() as client:
            values = client.hmget(self._keys.run + run_id, SUMMARY_FIELDS)
        record = record_of(SUMMARY_FIELDS, values)
        if "status" not in record:
            raise RunNotFound(run_id)
        return RunSummary(**summary_of(self._vault(run_id), record))

    def run(self, run_id: str, generation: int | None = None) -> Run:
        """With `generation`, the run has the input and the steps of that generation."""
        run = self.assemble(run_id, *self.record_and_steps(run_id))
        if generation is None or generation == run.generation:
            return run
        if type(generation) is not int or not 0 <= generation < run.generation:
            raise InvalidInput(f"Run {run_id} has no generation {generation!r:.60}. Its latest is {run.generation}.")
        kept = self._scripts.call("read_generation", run_id=run_id, generation=generation)
        if kept.verdict is not Verdict.OK:
            raise Conflict(f"Generation {generation} of run {run_id} has expired. The oldest kept is {kept.oldest}.")
        steps = only_steps(self._steps(run_id, kept.journal))
        return replace(run, generation=generation, input=_payload(self._vault(run_id), kept.input), steps=steps)

    def assemble(self, run_id: str, record: Mapping[str, str], entries: Sequence[Step]) -> Run:
        if "status" not in record:
            raise RunNotFound(run_id)
        usage = Counter[str]()
        for entry in entries:  # a call that gave no result leaves its usage in an entry that is no step
            usage.update(entry.usage)
        summary = summary_of(self._vault(run_id), record)
        held_by, key_holder = self._holds([run_id] if record["status"] == "queued" else []).get(run_id, (None, None))
        default_budget = next((entry.arguments for entry in entries if entry.effect == BUDGET), {})
        return Run(
            **summary,
            key=record.get("key"),
            input=_payload(self._vault(run_id), record.get("input")),
            result=_payload(self._vault(run_id), record.get("result")),
            traceback=from_stored(self._vault(run_id), record.get("traceback", "")) or None,
            steps=only_steps(entries),
            usage=dict(usage),
            waiting=self._requests(RunSummary(**summary)),
            held_by=held_by,
            key_holder=key_holder,
            at=moment(record.get("at")),
            budget=default_budget | decode_budget(record.get("budget", "")),
            schedule=record.get("schedule"),
            scheduled_at=moment(record.get("scheduled_at")),
            generation=int(record.get("generation", 0)),
            unread=self._unread(run_id) if record.get("unread_bytes", "0") != "0" else [],
        )

    def _unread(self, run_id: str) -> list[Message]:
        texts = self.scan(self._keys.mailbox + run_id)
        stored = (StoredMessage.decode(self._vault(run_id), *one) for one in texts.items())
        return [message.as_message() for message in sorted(stored, key=lambda message: message.number)]

    def runs(
        self, status: Status | None = None, wanted: Wanted = EVERY_RUN, before: Place | None = None
    ) -> Iterator[tuple[Place, RunSummary]]:
        """Newest first: by creation, or by the time of entering the status that `ordering` gives."""
        # No run has entered a status before it was created.
        listing = Range(self._keys.status + status, scores_between(wanted.since, None)[0]) if status else None
        by_creation = ordering(status, wanted) is None
        for row in self.finder.rows(wanted, SUMMARY_FIELDS, listing, after=before, by_creation=by_creation):
            if "status" in row.record and status in (None, row.record["status"]):  # it may have moved on since
                yield Place.of(row), RunSummary(**summary_of(self._vault(row.id), row.record))

    def place_of(self, run_id: str, status: Status | None) -> Place | None:
        """Where the run stands in a list with this `ordering`, or last stood. None if it was never in that list."""
        with self._connection.reach() as client:
            score = client.zscore(self._keys.status + status if status else self._keys.runs, run_id)
            created_at, *entered = client.hmget(self._keys.run + run_id, ["created_at", *_ENTERED.get(status, ())])
        if created_at is None:
            raise RunNotFound(run_id)
        score = score or next(filter(None, entered), None)
        return Place(float(score), run_id) if score else None

    def count(self) -> int:
        with self._connection.reach() as client:
            return int(client.zcard(self._keys.runs))

    def history(self, run_id: str, skip: int = 0) -> list[Event]:
        """A run's events, oldest first."""
        return [event for page, _ in history_pages(self._scripts, run_id, skip) for event in page]

    def history_page(self, run_id: str, skip: int) -> tuple[list[Event], int]:
        """Some events, and the `skip` that gives those after them."""
        return next(history_pages(self._scripts, run_id, skip))

    def events(self, after: str = "0-0") -> list[tuple[str, Event]]:
        """A page of all runs' events, oldest first, each with the position to go on from."""
        return stream_page(self._scripts, after)

    def overview(self) -> Overview:
        return read_overview(self._scripts)

    def unfinished(self, queues: Sequence[str]) -> int:
        """About how many runs of these queues are running, due or awaiting a retry, pauses aside. Zero is exact."""
        return int(self._scripts.call("count_unfinished", queues=queues).count)

    def latest_remote_calls(self) -> list[str]:
        """Changes whenever this shard calls another, or is called."""
        with self._connection.reach() as client:
            return sorted(client.hvals(self._keys.call_numbers))

    def locked_runs(self) -> list[tuple[str, str, int]]:
        """The ready runs that a worker has left for lack of a key: their queue, their keys' ids, and how many."""
        return sorted(map(tuple, self._scripts.call("count_locked").lines))

    def with_holds(self, runs: Iterable[RunSummary]) -> list[RunSummary]:
        """The runs, with `held_by` filled in. That is not stored, since a pause would have to rewrite every run."""
        runs = list(runs)
        held = self._holds([run.id for run in runs if run.status == "queued"])
        return [replace(run, held_by=held[run.id][0]) if run.id in held else run for run in runs]

    def _holds(self, run_ids: Sequence[str]) -> dict[str, tuple[str, str | None]]:
        """For each run that is held, by what, and which run has its concurrency key."""
        held: dict[str, tuple[str, str | None]] = {}
        for start in range(0, len(run_ids), PAGE_SIZE):
            page = run_ids[start : start + PAGE_SIZE]
            rows = zip(page, self._scripts.call("read_held", ids=page).held, strict=True)
            held |= {run_id: (why, holder or None) for run_id, (why, holder) in rows if why}
        return held

    def _requests(self, run: RunSummary) -> list[Request]:
        if run.finished_at:
            return []
        texts = self.scan(self._keys.requests + run.id)
        open_waits = (Entry.decode(self._vault(run.id), text) for text in texts.values())
        # A person can answer while the run is busy elsewhere, but its timers are then of no interest.
        waits = (wait for wait in open_waits if run.status == "waiting" or traits_of(wait).in_inbox)
        return [as_request(wait, run.id, run.agent) for wait in sorted(waits, key=lambda wait: wait.started_at)]


def ordering(status: Status | None, wanted: Wanted) -> Status | None:
    """A list of one status goes by the time of entering it, unless it is also chosen by the time of creation."""
    return None if wanted.since or wanted.until else status


def only_steps(entries: Iterable[Step]) -> list[Step]:
    return [step for step in entries if step.effect in STEP_EFFECTS or step.state == "unreadable"]


def _payload(vault: Vault, text: str | None) -> Any:
    try:
        return json.loads(from_stored(vault, text or "null"))
    except ValueError:
        return text  # a damaged record is shown as it is
