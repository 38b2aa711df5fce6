"""The wait for a topic's next message.

`end` only peeks at the next message. `hand_over` takes it, with no await before the agent has it, so a `receive` that
is cancelled takes nothing. The taking is stored with the run's next write, before anything can depend on it.
"""

import itertools
import json
import threading
from collections import deque
from functools import partial
from typing import Any

from persistence.errors import InvalidInput
from persistence.model.entries import Change, Entry
from persistence.model.messages import StoredMessage
from persistence.model.waits import Traits
from recovery.errors import WaitExpired
from runner.execution.attempt import Attempt
from runner.execution.mode import Mode
from runner.execution.place import Place
from runner.execution.saga import sagas_here
from runner.execution.signals import Suspended
from runner.execution.values.codec import Codec
from runner.execution.values.snapshots import preview
from runner.execution.waits.suspension import note_of
from runner.execution.waits.wait import AGAIN, Wait


class _Topic:
    """The messages of one topic that an attempt has read and not taken, in order."""

    def __init__(self) -> None:
        self.unread = deque[StoredMessage]()
        self.lock = threading.RLock()
        self._last_read = ""

    async def first(self, attempt: Attempt, mode: Mode, topic: str) -> StoredMessage | None:
        while True:
            with self.lock:
                if self.unread:
                    return self.unread[0]
            query = partial(attempt.store.mailboxes.next_messages, topic=topic, after=self._last_read)
            page = await attempt.read("the mailbox", query, mode)
            with self.lock:  # another task or thread may have read the same ones meanwhile
                self.unread += (message for message in page if message.name > self._last_read)
                self._last_read = max(self._last_read, page[-1].name if page else "")
                if not page:
                    return self.unread[0] if self.unread else None

    def put_back(self, message: StoredMessage) -> None:
        self.unread = deque(sorted([message, *self.unread]))
        self._last_read = max(self._last_read, message.name)


class _Topics(dict[str, _Topic]):
    def __missing__(self, name: str) -> _Topic:
        return self.setdefault(name, _Topic())


class NextMessage(Wait):
    kind = "message"

    def __init__(self, place: Place, id: str, topic: str, codec: Codec, timeout: float | None) -> None:
        self.traits = Traits(answers=("received", "rejected", "expired"), topic=topic)
        super().__init__(place, id, "receive", {"topic": topic}, timeout)
        self.turn.needs.append(self.id)
        self._name, self._topic, self._codec = topic, place.attempt.parts[_Topics][topic], codec
        # The deadline applies only once the run has had to wait: a message found at the first look is never too late.
        self._has_waited = self.note is not None
        self._rejections = next(number for number in itertools.count() if not self.journal.get(self._rejected(number)))
        for number in range(self._rejections):
            place.debts.pay(self._rejected(number))
            self.tell_sagas(self._rejected(number))

    async def end(self, mode: Mode) -> Entry | StoredMessage | None:
        """The outcome of an earlier pass, or the next message, or None if the time is up."""
        if outcome := self.outcome():
            return outcome
        attempt, deadline = self.place.attempt, self.request.deadline
        looked_at, mail = attempt.now(), attempt.mail
        message = await self.look_up(mode, partial(self._topic.first, attempt, mode, self._name))
        if message and not (self._has_waited and deadline is not None and message.sent_at >= deadline):
            self.turn.at = message.sent_at
            return message
        if deadline is not None and (message or deadline <= looked_at):
            self.turn.at = deadline
            return None
        self._has_waited = True
        raise Suspended({self.id: self.request}, mail_seen=mail)

    def hand_over(self, found: Entry | StoredMessage | None) -> Any:
        if isinstance(found, Entry):
            return self._replay(found)
        self.place.check()
        # A place that is suspending records no turn for this call. The next pass might cancel it and lose the message.
        if self.place.waiting:
            raise Suspended
        self.place.note_news()
        if found is None:
            return self._replay(self.note_expiry())
        with self._topic.lock:
            if not self._topic.unread or self._topic.unread[0] is not found:  # a `receive` beside this one has it
                return AGAIN
            value = self._take(found)
            self._topic.unread.popleft()
        return value

    def _take(self, message: StoredMessage) -> Any:
        taken = self.request.finished(message.value, message.sent_at, "received")
        try:
            exact, value = self._codec.settle(message.value)
        except Exception as misfit:  # a validator may raise anything, and the message would then block its topic
            field, self._rejections = self._rejected(self._rejections), self._rejections + 1
            problem = str(misfit) if isinstance(misfit, InvalidInput) else f"Its validation raised {misfit!r:.500}."
            event = {
                "kind": "message_rejected",
                "topic": self._name,
                "problem": problem,
                "value": preview(json.loads(message.value)),
            }
            rejected = taken.but(step_key=field, state="rejected")
            self.journal.change(Change("answer", field, rejected, event), Change("take", message.name))
            self.tell_sagas(field)
            return AGAIN
        # The message is stored as validated, so that no replay runs the validators again.
        facts = {**(taken.extra or {}), "message": message.name} | ({"as_sent": message.value} if exact else {})
        taken = taken.but(value=exact or message.value, extra=facts)
        self.journal.change(Change("answer", self.id, taken), Change("take", message.name))
        self.tell_sagas(self.id)
        self._put_back_if_undone()
        return value

    def _put_back_if_undone(self) -> None:
        """Return the message to the mailbox if a saga undoes its writes, since the next try may take another path."""
        for saga in sagas_here():
            if saga.writes:
                saga.on_retire.append(self._put_back)

    def _put_back(self) -> None:
        if (taken := self.journal.get(self.id)) and (facts := taken.extra):
            message = StoredMessage(facts["message"], taken.finished_at or 0, facts.get("as_sent", taken.value))
            # The note says that the wait is not new, so the writes that came after it need not be replayed first.
            self.journal.change(note_of(self.request, "closed"))
            with self._topic.lock:
                self.journal.change(
                    Change("drop", self.id), Change("put_back", message.name, taken.but(value=message.value))
                )
                self._topic.put_back(message)

    def _replay(self, outcome: Entry) -> Any:
        if outcome.state == "expired":
            raise WaitExpired(f"No message of the topic {self._name!r} came in time.")
        self._put_back_if_undone()
        return self.load(outcome, self._codec)

    def _rejected(self, number: int) -> str:
        return f"{self.id}.rejected.{number}"
