"""Retries in place, which keep the thread and the lease."""

import itertools
from collections.abc import Awaitable, Callable
from typing import TypeVar

from recovery.retry import Retry
from runner.execution.attempt import Attempt
from runner.execution.modes import Mode

T = TypeVar("T")


async def with_retries(action: Callable[[], Awaitable[T]], retry: Retry | None, attempt: Attempt, mode: Mode) -> T:
    for failures in itertools.count(1):
        try:
            return await action()
        except Exception as error:
            if retry is None or failures >= retry.attempts or not retry.covers(error):
                raise
            attempt.errors.take_back(error, whole_attempt=False)
            delay = retry.delay(failures, error)
        await mode.until(lambda: attempt.stop or attempt.draining or attempt.closed, delay)
        attempt.check_may_start()
    raise AssertionError("unreachable")
