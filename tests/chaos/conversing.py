"""The users of the conversations. Each is a thread that sends, reads or cancels through the proxy."""

import random
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

from runner import Conflict, InvalidInput, StoreUnavailable
from tests.chaos.conversation_checker import Family, Talk
from tests.chaos.operating import STALL_SECONDS
from tests.chaos.plan import CROWD_PER_TALK, PATIENCE_SECONDS, SPARE_MESSAGES, TURNS

RETRY_SECONDS = 0.05
FAMILY_DEPTH = 2


@dataclass
class _Witnessed:
    """What the users of one talk have seen."""

    listener: str
    acknowledged: list = field(default_factory=list)
    read: list = field(default_factory=list)
    repeats: int = 0
    rereads: int = 0


class Users:
    def __init__(self, caller, client):
        """`caller` goes through the proxy, and `client` does not."""
        self._caller, self._client = caller, client
        self._talks, self._families, self._at_work = {}, [], []
        self._cancels = {}  # a family -> when its cancel was sent, and when it was acknowledged
        self._closed = threading.Event()

    def start_held_talk(self, round):
        return self._start_talk(random.Random(round.seed), round.talk_hold, priority=1)

    def start_crowd(self, round):
        chance = random.Random(f"crowd {round.seed}")
        for _ in range(len(round.crowd) // CROWD_PER_TALK):
            self._start_talk(random.Random(chance.random()))
        self._families.append(run_id := self.enqueue("family", {"depth": FAMILY_DEPTH}, priority=1))
        self._in_thread(self._cancel, run_id, chance.uniform(0, 0.3))

    def repeat_lost_cancels(self, losses_of):
        """Only a cancel that a primary took in its last instant is made again. Returns how many there were."""
        lost = [
            run_id
            for run_id, (sent, acknowledged) in list(self._cancels.items())
            if any(sent <= loss.end and loss.start <= acknowledged for loss in losses_of(run_id))
            and self._client.get(run_id).status != "cancelled"
        ]
        for run_id in lost:
            self._client.cancel(run_id)
        return len(lost)

    def cases(self, faults):
        """The talks and the families, once the runs have settled. Raises what a user did not expect."""
        for user in wait(self._at_work, STALL_SECONDS).done:
            user.result()
        get, children = self._client.get, defaultdict(list)
        for agent in "errand", "family":
            for run in self._client.list(agent=agent, limit=None):
                children[run.parent].append(get(run.id))

        def descendants(run_id):
            return [one for child in children[run_id] for one in (child, *descendants(child.id))]

        talks = [
            Talk(
                run=get(run_id),
                events=list(self._client.events(run_id)),
                acknowledged=seen.acknowledged,
                read=seen.read,
                children=children[run_id],
                listener=get(seen.listener),
                repeats=seen.repeats,
                rereads=seen.rereads,
                losses=faults.losses_of(run_id),
                blows=faults.blows,
            )
            for run_id, seen in self._talks.items()
        ]
        return talks, [Family(get(run_id), descendants(run_id)) for run_id in self._families]

    def close(self):
        self._closed.set()

    def _start_talk(self, chance, hold=None, **options):
        seen = _Witnessed(self.enqueue("listen", {}))
        run_id = self.enqueue("talk", {"listener": seen.listener, "heard": [], "hold": hold}, **options)
        self._talks[run_id] = seen
        self._in_thread(self._send, run_id, seen, chance)
        self._in_thread(self._until_answered, partial(self._read, run_id, seen))
        return run_id

    def enqueue(self, agent, input, **options):
        return self._until_answered(partial(self._caller.enqueue, agent, input, key=uuid4().hex, **options))

    def has_ended(self, run_id):
        return self._until_answered(lambda: self._client.get(run_id).finished_at)

    def _send(self, run_id, seen, chance):
        def send(message):
            try:
                self._until_answered(partial(self._caller.send, run_id, "chat", message, key=str(message)))
            except Conflict:
                if not self._is_revived(run_id):
                    raise
                send(message)

        for message in range(TURNS + SPARE_MESSAGES):
            if chance.random() < 0.5:  # or else it comes early
                self._await_timeout(run_id, chance)
            try:
                send(message)
            except Conflict:  # the talk has ended
                return
            seen.acknowledged.append(message)
            if chance.random() < 0.5:
                send(chance.choice(seen.acknowledged))
                seen.repeats += 1

    def _await_timeout(self, run_id, chance):
        """Return at about the time at which the talk's `receive` expires, or once it has ended."""

        def wants_a_message():
            run = self._client.get(run_id)
            return run.finished_at or any(one.kind == "message" for one in run.waiting)

        self._poll(wants_a_message)
        time.sleep(chance.uniform(0, PATIENCE_SECONDS))

    def _read(self, run_id, seen):
        self._follow(run_id, seen)
        while self._is_revived(run_id):
            self._follow(run_id, seen)
        self._follow(run_id, seen)  # it may have been revived, and have ended, between two looks

    def _follow(self, run_id, seen):
        try:
            for item in self._caller.stream(run_id, after=seen.read[-1].cursor if seen.read else None):
                seen.read.append(item)
        except (Conflict, InvalidInput):  # Redis has fewer items than were read
            if not seen.read:
                raise
            seen.read, seen.rereads = [], seen.rereads + 1
            self._follow(run_id, seen)

    def _is_revived(self, run_id):
        """For a talk that seemed to have ended. If it died as a crash loop, this waits for the operator's redrive."""
        self._poll(lambda: self._client.get(run_id).reason != "crash_loop")
        return not self.has_ended(run_id) and not self._closed.is_set()

    def _cancel(self, run_id, delay):
        self._poll(lambda: self._client.get(run_id).steps)  # it has a child
        time.sleep(delay)
        sent = time.time()
        with suppress(Conflict):  # an earlier try went through
            self._until_answered(partial(self._caller.cancel, run_id))
        self._cancels[run_id] = sent, time.time()

    def _poll(self, condition):
        while not self._until_answered(condition) and not self._closed.wait(RETRY_SECONDS):
            pass

    def _until_answered(self, call):
        while True:
            try:
                return call()
            except StoreUnavailable:
                if self._closed.wait(RETRY_SECONDS):
                    raise

    def _in_thread(self, work, *arguments):
        """A daemon thread, since the reader of a talk that is stuck never ends."""

        def run():
            try:
                outcome.set_result(work(*arguments))
            except Exception as error:
                outcome.set_exception(error)

        self._at_work.append(outcome := Future())
        threading.Thread(target=run, daemon=True).start()
