"""Keeps a framework's own retries from repeating steps.

A framework retries by running code again within the pass, where each call of a step is a new one. Runner retries by
replay, which repeats nothing. So once a try has something to lose, its error is left to Runner.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress

from runner.execution.calls.call import Call
from runner.execution.place import current_place
from runner.execution.scoped import scoped
from runner.execution.toolkit.failures import failure
from runner.execution.tries import Try, current_tries

_NOTE = "Runner has stopped the framework's own retry, which would repeat steps. A retry of the run replays them."


@scoped
def retriable() -> Iterator[Try]:
    """Around a framework's loop of tries, which must ask `begin_retry` before each further one."""
    reset = current_tries.set((*current_tries.get(), first := Try()))
    try:
        yield first
    finally:
        current_tries.reset(reset)


def begin_retry(error: BaseException) -> bool:
    """Whether the innermost `retriable` loop may try again after `error`. If not, it must raise the error."""
    if not (tries := current_tries.get()):
        return True
    if not _supersede(tries[-1], error):
        return False
    current_tries.set((*tries[:-1], Try()))
    return True


class _FailedTries(dict[str, dict[Hashable, tuple[Try, Exception]]]):
    """The failed tries of one attempt, by the visit to a node and then by the id of what was tried."""


@scoped
def one_try_of(visit: str, id: Hashable) -> Iterator[None]:
    """Around one try, where the loop is out of reach. A retry that must not be made fails the attempt instead."""
    if (place := current_place.get()) is None:
        yield
        return
    failed = place.attempt.parts[_FailedTries]
    if (earlier := failed.get(visit, {}).pop(id, None)) and not _supersede(*earlier):
        failed[visit][id] = earlier  # inside a step, the loop can catch the failure and come again
        raise failure(earlier[1])
    with retriable() as this:
        try:
            yield
        except Exception as error:
            failed.setdefault(visit, {})[id] = this, error
            raise


def end_visit(visit: str) -> None:
    """The node has returned. Fail the attempt if it has swallowed an outage that cut a try short after a write.

    The model would be told that the tool failed, and would call it again from its start.
    """
    if (place := current_place.get()) is None:
        return
    for failed, error in place.attempt.parts[_FailedTries].pop(visit, {}).values():
        if place.attempt.retry.covers(error) and any(one.is_write and not _has_failed(one) for one in failed.calls):
            raise failure(error)


def _supersede(failed: Try, error: BaseException) -> bool:
    """Let another try take the failed one's place, unless that would repeat a step. Returns whether it may."""
    failed.is_superseded = True  # set before the check, so that a write on another thread is either seen or refused
    if failed.wrote_inside_step or any(_must_not_repeat(call, error) for call in failed.calls.copy()):
        failed.is_superseded = False
        if _NOTE not in getattr(error, "__notes__", ()):
            with suppress(AttributeError):  # a frozen error takes no note
                error.add_note(_NOTE)
    return failed.is_superseded


def _has_failed(call: Call) -> bool:
    entry = (journal := call.attempt.journal).get(call.step_key)
    return journal.get(call.error_field) is not None and not (entry and entry.state == "completed")


def _must_not_repeat(call: Call, error: BaseException) -> bool:
    has_failed = _has_failed(call)
    if call.is_write and not has_failed:
        return True
    # A replay keeps a read's result, and the step key of an idempotent write that may have applied. After an error that
    # Runner does not retry, such as a response that does not parse, only the framework's retry can help.
    has_something_to_keep = not has_failed or call.step.effect == "idempotent"
    return has_something_to_keep and isinstance(error, Exception) and call.attempt.retry.covers(error)
