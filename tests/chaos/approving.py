"""The person at the inbox: a thread that approves small payments and denies large ones, through the proxy."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from runner import Conflict, RunNotFound, StoreUnavailable
from runner.client.incomplete import on_incomplete
from tests.chaos.plan import MOST_APPROVED_CENTS

LOOK_SECONDS = 0.2


class Decision(NamedTuple):
    is_approval: bool
    sent: float
    acknowledged: float | None = None  # a decision whose reply was lost may have been stored all the same


class Approver:
    def __init__(self, caller):
        self.decisions = defaultdict(list)  # by a run's id
        self.errors = []
        self._caller, self._closed = caller, threading.Event()
        threading.Thread(target=self._attend, daemon=True).start()

    def close(self):
        self._closed.set()

    def _attend(self):
        while not self._closed.wait(LOOK_SECONDS):
            try:
                with suppress(StoreUnavailable), on_incomplete(lambda _: None):  # the next look has the rest
                    for request in self._caller.inbox():
                        self._decide(request)
            except Exception as error:  # if this thread ended, every later approval would stall the soak
                self.errors.append(f"the approver: it got {error!r}")

    def _decide(self, request):
        decision = Decision(request.arguments["cents"] <= MOST_APPROVED_CENTS, time.time())
        own = self.decisions[request.run]
        own.append(decision)
        with suppress(Conflict, RunNotFound):  # an earlier try went through, or the run has been cancelled
            (self._caller.approve if decision.is_approval else self._caller.deny)(request.run, request.id)
            own[-1] = decision._replace(acknowledged=time.time())
