"""A run's budget: a cap on its usage over all attempts, which is checked before each new step.

The journal has the usage of every earlier call, failed ones included, so an attempt adds that up once and counts on.
"""

import math
import threading
from collections import Counter
from collections.abc import Mapping

from persistence.model.entries import BUDGET, Change, Entry, usage_entry
from persistence.model.options import decode_budget
from recovery.errors import OverBudget
from runner.execution.attempt import Attempt
from runner.execution.calls.call import Call, Release
from runner.execution.signals import Failing


class Budget:
    def __init__(self, caps: Mapping[str, int], spent: Counter[str]) -> None:
        self._caps = caps
        self._spent = spent
        self._lock = threading.Lock()

    def spend(self, counts: Mapping[str, int]) -> None:
        with self._lock:
            self._spent.update(counts)

    def reached(self) -> OverBudget | None:
        for name, cap in self._caps.items():
            if self._spent[name] >= cap:
                return OverBudget(f"The run has used {self._spent[name]:,} {name}, and its budget is {cap:,}.")
        return None

    def unreported(self) -> list[str]:
        """The names that no step has given to `add_usage`."""
        return [name for name in self._caps if name not in self._spent]


def open_budget(attempt: Attempt, default: Mapping[str, int]) -> None:
    """Once the journal is loaded. For each name, the run's own budget goes before the agent's `default`."""
    journal = attempt.journal
    noted = journal.get(BUDGET)
    if default != (noted.arguments if noted else {}):  # a client has no other way to learn the agent's budget
        note = Entry(BUDGET, BUDGET, BUDGET, "completed", dict(default), "", (), attempt.now())
        journal.change(Change("note", BUDGET, note))
    if default or attempt.claim.budget:
        attempt.parts[Budget] = Budget({**default, **decode_budget(attempt.claim.budget)}, journal.usage())


def budget_of(attempt: Attempt) -> Budget | None:
    return attempt.parts.get(Budget)


async def ask_budget(call: Call) -> Release | None:
    """The gate of a run that has a budget. What a failed try has used is stored at once, to outlast a crash."""
    attempt = call.attempt
    if budget_of(attempt) is None:
        return None
    await check_budget(call)

    async def release(error: BaseException | None) -> None:
        if isinstance(error, Exception) and (usage := attempt.usage.pop(call.step_key, None)):
            entry = usage_entry(call.step_key, usage, attempt.now())
            await call.mode.store(lambda: attempt.record(Change("note", entry.step_key, entry)))

    return release


async def check_budget(call: Call) -> None:
    """Stop the run if its budget is reached, whatever the agent does about it. An undo always passes."""
    attempt = call.attempt
    if not (budget := budget_of(attempt)) or call.place.is_undo or not (over := budget.reached()):
        return
    # Halting would cut short another saga's undo that is under way, so wait for that undo to finish.
    own = {saga.id for saga in call.sagas}
    await call.mode.until(lambda: attempt.undoing <= own or attempt.stop or attempt.undo_waits, math.inf)
    raise attempt.halt(Failing(over, call.place.lineage))
