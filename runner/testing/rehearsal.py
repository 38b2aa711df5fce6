"""An executor whose steps a test can replace or crash."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from persistence.model.entries import Claim, Entry
from persistence.persister import RunPersister
from runner.execution.attempt import Attempt
from runner.execution.executor import Executor

Intercept = Callable[[Attempt, Entry, Callable[..., Any]], Callable[..., Any]]


class RehearsedAttempt(Attempt):
    heeds_circuits = False  # a stub that always fails is there to test the agent's failure, not to park it
    leeway = 0

    def __init__(self, claim: Claim, persister: RunPersister, intercept: Intercept) -> None:
        super().__init__(claim, persister)
        self._intercept = intercept

    def function_for(self, started: Entry, fn: Callable[..., Any]) -> Callable[..., Any]:
        return self._intercept(self, started, fn)

    def patience_at_limit(self) -> float:
        return 0

    def backoff(self, seconds: float) -> float:
        return 0


class RehearsingExecutor(Executor):
    intercept: Intercept
    last: Attempt

    def _new_attempt(self, claim: Claim) -> Attempt:
        self.last = RehearsedAttempt(claim, self._persister, self.intercept)
        return self.last

    def _release(self, attempt: Attempt) -> None:
        """Free nothing: a test may look at its errors' tracebacks, and the replay check needs the claim."""


def then_raise(fn: Callable[..., Any], error: Callable[[], BaseException]) -> Callable[..., Any]:
    """A function that calls `fn`, plain or async, and then raises `error()`, however the call ended."""

    async def awaited(result: Awaitable[Any]) -> None:
        try:
            await result
        finally:
            raise error()

    def called(*args: Any, **kwargs: Any) -> Awaitable[None]:
        with suppress(Exception):
            if inspect.isawaitable(result := fn(*args, **kwargs)):
                return awaited(result)
        raise error()

    return called
