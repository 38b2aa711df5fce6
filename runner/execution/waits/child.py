"""The wait for a child run to end.

The child's result is copied to the parent's journal, so a replay needs nothing of the child. A failure is journaled
like a step's error, and so stays only if the agent catches it. Otherwise a redrive of the parent asks again.
"""

from functools import partial
from typing import Any

from persistence.children import Ending
from persistence.model.entries import Change
from persistence.model.records import Failure
from persistence.model.waits import CHILDREN_TOPIC, Traits
from persistence.shards.relatives import ending_of
from recovery.errors import ChildError, ChildFailed
from runner.execution.mode import Mode
from runner.execution.place import Place
from runner.execution.signals import Suspended
from runner.execution.values.codec import Codec
from runner.execution.waits.wait import Wait


class ChildEnding(Wait):
    kind = "child"
    traits = Traits(topic=CHILDREN_TOPIC)

    def __init__(self, place: Place, id: str, child_id: str, codec: Codec) -> None:
        super().__init__(place, id, "result", {"run": child_id})
        self._child_id, self._codec = child_id, codec

    async def end(self, mode: Mode) -> Any:
        attempt, error_field = self.place.attempt, f"{self.id}.error"
        if failed := self.journal.get(error_field):
            self.turn.at = failed.finished_at or failed.started_at
            await attempt.errors.replay(error_field, mode)
        if outcome := self.outcome():
            return self.load(outcome, self._codec)

        mail = attempt.mail
        query = partial(ending_of, attempt.persister.shards, child_id=self._child_id)
        ending = await self.look_up(mode, partial(attempt.read, "a child's ending", query, mode))
        if ending is None:
            raise Suspended({self.id: self.request}, mail_seen=mail)
        self.place.note_news()
        self.turn.at = at = ending.at or attempt.now()
        if ending.status != "completed":
            error = self._failure(ending)
            attempt.errors.note(error_field, self.request, error, at)
            raise error
        exact, value = self._codec.settle(ending.text)
        self.journal.change(Change("answer", self.id, self.request.finished(exact or ending.text, at)))
        return value

    def _failure(self, ending: Ending) -> ChildFailed:
        child = self._child_id
        if ending.status != "dead":
            fate = "was cancelled" if ending.status == "cancelled" else "is no longer stored"
            return ChildFailed(f"The child run {child} {fate}.", child)
        failure = Failure.decode(ending.text)
        error = ChildFailed(f"The child run {child} is dead ({ending.reason}).", child, ending.reason)
        error.__cause__ = ChildError(failure.message, failure.type, failure.category)
        return error
