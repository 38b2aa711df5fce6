"""The client: everything that reads or changes runs from outside a worker."""

import builtins
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Unpack

from persistence.errors import Conflict
from persistence.model.entries import new_token
from persistence.model.records import Event, Overview, Run
from persistence.redis import bridge
from persistence.shards.cascades import cascading_from
from persistence.shards.listing import EventReader
from persistence.shards.overview import overview_of
from recovery.dead_letters.actions import expect_ok
from runner.client.audit import audit_of
from runner.client.controls import Controls
from runner.client.enqueueing import AgentOrName, check_destination, enqueue_all, enqueue_keyed, name_and_encoder
from runner.client.erasing import Erasing
from runner.client.finding import Finding
from runner.client.following import Following
from runner.client.inbox import Inbox
from runner.client.run_options import Options
from runner.client.sending import send_message
from runner.client.session import needing_upgrade
from runner.client.triage import Triage
from runner.durations import Duration

EVENTS_POLL_SECONDS = 0.2


class Client(Finding, Following, Triage, Erasing, Controls):
    """Thread-safe, and needs none of the app's code. It connects at first use.

    Methods take whole ids, and raise `RunNotFound`, `Conflict`, `InvalidInput` or `StoreUnavailable`.
    """

    def enqueue(
        self,
        agent: AgentOrName,
        input: Mapping[str, Any] = {},
        *,
        key: str | None = None,
        delay: Duration | None = None,
        queue: str = "default",
        at: datetime | str | None = None,
        **options: Unpack[Options],
    ) -> str:
        """Store a run and return its id. The same `key` and input give the same id for as long as the record lives.

        `agent` is a name, or the agent's function. With the function, an input that does not fit is refused at once.
        """
        name, encode = name_and_encoder(agent)
        where, text = check_destination(name, queue, delay, at, options), encode(input, "The input")
        persister = self._persister(create=True)
        with needing_upgrade:
            return (
                enqueue_all(persister, where, [text])[0] if key is None else enqueue_keyed(persister, where, text, key)
            )

    def enqueue_many(
        self,
        agent: AgentOrName,
        inputs: Iterable[Mapping[str, Any]],
        *,
        delay: Duration | None = None,
        queue: str = "default",
        at: datetime | str | None = None,
        **options: Unpack[Options],
    ) -> builtins.list[str]:
        """Store a run for each input, and return their ids in order. If one input is invalid, none is stored."""
        name, encode = name_and_encoder(agent)
        where = check_destination(name, queue, delay, at, options)
        texts = [encode(value, f"Input {number}") for number, value in enumerate(inputs, 1)]
        with needing_upgrade:
            return enqueue_all(self._persister(create=True), where, texts)

    def send(
        self,
        run_id: str,
        topic: str,
        value: Any,
        *,
        key: str | None = None,
        by: str | None = None,
        note: str | None = None,
    ) -> None:
        """Put a message in the run's mailbox, for its `receive`. With a `key`, it is safe to send again."""
        send_message(self._persister(), run_id, topic, value, key, audit_of(by, note))

    def get(self, run_id: str, *, generation: int | None = None) -> Run:
        """With `generation`, the input and steps are those that the run had after so many `start_over`s."""
        return self._read_run(run_id, lambda queries: queries.run(run_id, generation))

    def events(self, run_id: str | None = None, *, kind: str | None = None, follow: bool = False) -> Iterator[Event]:
        """One run's events or the latest of all runs, oldest first. With `follow` it waits for more, without end."""
        seen, of_all = 0, EventReader()
        while True:
            if run_id is None:
                page = self._list(of_all.next_page)
            else:
                page, seen = self._read_run(run_id, lambda queries: queries.history_page(run_id, seen))  # noqa: B023
            yield from (event for event in page if kind in (None, event.kind))
            if not page:
                if not follow:
                    return
                bridge.pause(EVENTS_POLL_SECONDS)

    def status(self) -> Overview:
        """Counts of runs, the queues, the live workers, the busiest tenants, and what holds runs back."""
        return self._list(overview_of)

    def cancel(self, run_id: str, *, undo: bool = False, by: str | None = None, note: str | None = None) -> None:
        """End a run at once, and its children unless they are detached. A step in flight finishes, and no other starts.

        With `undo`, a worker first undoes the run's open sagas, and a dead run can be cancelled too.
        """
        persister, receipt, audit = self._persister(), new_token(), audit_of(by, note)
        store = persister.shards.of_run(run_id)
        order = store.order_undo if undo else store.cancel
        with cascading_from(persister.shards, store):
            verdict, status = persister.retry_until_answered("cancel the run", lambda: order(run_id, receipt, audit))
        if status == "in_doubt":
            raise Conflict(
                f"Run {run_id} has a write in doubt, so it is not known what to undo. "
                f"End the doubt first: runner dlq resolve {run_id} --no-requeue"
            )
        expect_ok(verdict, run_id, f"Run {run_id} is already {status}, so there is nothing to cancel.")

    def approve(self, run_id: str, request_id: str, *, by: str | None = None, note: str | None = None) -> None:
        Inbox(self._persister()).decide(run_id, request_id, "approved", audit_of(by, note))

    def deny(self, run_id: str, request_id: str, *, by: str | None = None, note: str | None = None) -> None:
        Inbox(self._persister()).decide(run_id, request_id, "denied", audit_of(by, note))

    def answer(
        self, run_id: str, request_id: str, value: Any, *, by: str | None = None, note: str | None = None
    ) -> None:
        """Answer a question. The value is checked against the type that it asked for."""
        Inbox(self._persister()).answer(run_id, request_id, value, audit_of(by, note))
