"""Sends messages to runs, and reads them for a run's owner.

A message stays in its run's mailbox until an attempt takes it. Reading takes nothing. To take one is a change that
goes with the message's journal entry, so both are stored or neither, and only the owner can do it.

A waiting run is woken by a message of a topic that it listens to. If the message comes while the run is on its way to
wait, the suspension finds it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from persistence.changes import send_all_but_last_batch
from persistence.errors import Conflict, RunNotFound, StoreRefused
from persistence.model.entries import Change, Lease
from persistence.model.events import detail
from persistence.model.messages import StoredMessage
from persistence.model.payload import to_stored
from persistence.redis.scripts import Scripts, Verdict

PAGE_MESSAGES = 50
PAGE_BYTES = 256 * 1024


class Posting(NamedTuple):
    to: str
    topic: str
    value: str  # JSON
    audit: dict[str, Any]

    def arguments(self, scripts: Scripts) -> dict[str, str]:
        vault = scripts.vault(self.to)
        event = detail(vault, {"topic": self.topic, **self.audit})
        return {"topic": self.topic, "value": to_stored(vault, self.value), "detail": event}


class Mailboxes:
    """A send raises `RunNotFound` or `Conflict` if the message is refused."""

    def __init__(self, scripts: Scripts, replicas: int) -> None:
        """A message counts as sent once so many `replicas` have it."""
        self._scripts = scripts
        self._replicas = replicas

    def send(self, posting: Posting, key: str, key_and_message: str) -> None:
        """`key` is a digest of the sender's key, and `key_and_message` one of that key, the topic and the value.

        They tell a repeat from another message under the same key. A sender with no key gives one receipt as both.
        """
        terms = {"run_id": posting.to, "key": key, "key_and_message": key_and_message}
        terms |= posting.arguments(self._scripts)
        _raise_if_refused(posting, self._scripts.call_replicated("send_if_unfinished", self._replicas, **terms))

    def send_from(self, lease: Lease, posting: Posting, changes: Sequence[Change]) -> Verdict:
        """The last of the changes is the sender's journal entry."""
        owner = {"run_id": lease.run_id, "token": lease.token, "step_key": changes[-1].field}
        rows = send_all_but_last_batch(self._scripts, lease, changes)
        reply = self._scripts.call_replicated(
            "send_if_owner", self._replicas, to=posting.to, changes=rows, **owner, **posting.arguments(self._scripts)
        )
        return _raise_if_refused(posting, reply)

    def next_messages(self, run_id: str, topic: str, after: str) -> list[StoredMessage]:
        """A page of the topic's unread messages. `after` is the name of the message to go on from, or ""."""
        room = {"most": PAGE_MESSAGES, "bytes": PAGE_BYTES}
        reply = self._scripts.call("read_messages", run_id=run_id, topic=topic, after=after, **room)
        return [StoredMessage.decode(self._scripts.vault(run_id), name, text) for name, text in reply.messages]


def _raise_if_refused(posting: Posting, reply: Any) -> Verdict:
    verdict: Verdict = reply.verdict
    if verdict is Verdict.MISSING:
        raise RunNotFound(posting.to)
    if verdict is not Verdict.REFUSED:
        return verdict
    if reply.obstacle == "error":
        raise StoreRefused(f"The shard of run {posting.to} answered: {reply.other_run}")
    if reply.obstacle == "key":
        raise Conflict(f"Run {posting.to} was sent another message with this key. Use a new key.")
    if reply.obstacle == "full":
        raise Conflict(
            f"The mailbox of run {posting.to} is full: it holds up to 10,000 messages and 32 MiB. "
            "Send again once the run has taken some."
        )
    raise Conflict(f"Run {posting.to} is {reply.obstacle}, so it takes no more messages.")
