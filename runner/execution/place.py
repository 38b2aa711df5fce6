"""Where in a run a call is made. With its name and arguments, that is what a replay knows it by."""

import threading
from collections import Counter
from contextvars import ContextVar
from typing import Any

from persistence.entries import Entry, Trail
from recovery.errors import Lineage
from runner.execution.attempt import Attempt
from runner.execution.codec import digest
from runner.execution.journal import ROOT


class Place:
    """One pass through the agent's own code."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.id = ROOT
        self.trail: Trail = ()
        self.lineage = Lineage()
        self.owed = attempt.journal.commitments(self.id)  # those that this pass has yet to replay
        self._counts = Counter[str]()
        self._lock = threading.Lock()

    def identify(self, *parts: Any) -> str:
        """An id for the next call with these parts. Equal calls are counted, so order of arrival never matters."""
        call = digest(self.attempt.lease.run_id, self.id, *parts)
        with self._lock:
            count = self._counts[call]
            self._counts[call] += 1
        return digest(call, count) if count else call

    def replayed(self, field: str) -> None:
        self.owed.pop(field, None)

    def unreplayed(self) -> list[Entry]:
        """The commitments that stand in the way of a new write here."""
        return list(self.owed.values())


current_place: ContextVar[Place | None] = ContextVar("runner_place", default=None)
current_step_key: ContextVar[str | None] = ContextVar("runner_step_key", default=None)
