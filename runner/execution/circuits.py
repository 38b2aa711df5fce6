"""One try of a step that names a service: it asks the circuit first, and tells it afterwards."""

from typing import NoReturn

from persistence.circuits import Passage, Trouble
from persistence.redis.scripts import Verdict
from recovery.classify.categories import TRANSIENT
from recovery.classify.causes import describe
from recovery.retry import asked_delay
from runner.execution.calls.call import Call, Release
from runner.execution.signals import Abandoned
from runner.execution.waits.service import wait_for_service


async def ask_circuit(call: Call) -> Release | None:
    """The gate of a step that names a service. What it returns tells the circuit how the try ended."""
    attempt, service = call.attempt, call.step.service
    if not (service and attempt.heeds_circuits):
        return None
    passage = await call.mode.store(lambda: attempt.persister.approach_circuit(attempt.lease, service))
    if passage is None:
        raise attempt.halt(Abandoned("the lease was lost"))
    if passage is Passage.BARRED:
        _park(call, service)

    async def report(trouble: Trouble | None) -> Verdict:
        return await call.mode.store(
            lambda: attempt.persister.report_to_circuit(attempt.lease, service, passage, trouble)
        )

    async def release(error: BaseException | None) -> None:
        if error is None:
            # Report every success. Errors come back sooner than answers, so a busy service's occasional errors
            # would otherwise count as consecutive.
            await report(None)
        elif call.raised is None:  # such as a call that the agent cancelled
            if passage is Passage.PROBE:
                await call.mode.store(lambda: attempt.persister.give_up_probe(attempt.lease, service))
        # A write in doubt counts against the service too, but it is a stop signal, and parking must not replace it.
        elif await report(_trouble(call.raised)) is Verdict.REFUSED and isinstance(error, Exception):
            _park(call, service)

    return release


def _trouble(error: Exception) -> Trouble | None:
    """None for an error that shows the service to be up, such as a refused request."""
    failure = describe(error)
    return Trouble(failure, asked_delay(error)) if failure.category in TRANSIENT else None


def _park(call: Call, service: str) -> NoReturn:
    call.place.check()
    raise wait_for_service(call.place, call.step.name, service, "circuit", service)
