"""The fourth stage: decide whether one try of a call may go out now.

A gate is an async function of the call. It raises to hold the call back, usually a signal that makes the place wait.
A gate that needs to know how the try ended, as a circuit does, returns a function to be called with the try's error,
or with None. To add a gate, add it to `GATES`.
"""

from collections.abc import Awaitable, Callable
from types import TracebackType

from runner.execution.budgets import ask_budget
from runner.execution.calls.call import Call, Release
from runner.execution.circuits import ask_circuit
from runner.execution.divergence import refuse_if_in_doubt
from runner.execution.limits import ask_limit

Gate = Callable[[Call], Awaitable[Release | None]]

GATES: tuple[Gate, ...] = (ask_budget, ask_circuit, ask_limit)


class Admission(list[Release]):
    """The context of one try. Leaving it tells the gates how the try ended, the last gate first."""

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self:
            await self.release(error)

    async def release(self, error: BaseException | None) -> None:
        if self:
            try:
                await self.pop()(error)
            finally:  # a gate that raises must not keep the others from hearing
                await self.release(error)


async def admit(call: Call) -> Admission:
    if call.attempt.journal.doubts:
        await refuse_if_in_doubt(call.place, call.mode)
    call.place.check_may_start(despite_waits=call.began_before_waits or call.approved)
    call.raised = None
    admission = Admission()
    try:
        for gate in GATES:
            if release := await gate(call):
                admission.append(release)
    except BaseException as error:
        await admission.release(error)
        raise
    return admission
