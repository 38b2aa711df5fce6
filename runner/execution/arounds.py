"""Enters and exits an app's `around` hooks for one attempt.

They nest like `with` blocks, with two differences. A hook is told the attempt's failure and not what the agent raised,
so it sees a doubt that the agent has swallowed, and does not see the signal of a wait. And it cannot suppress an error.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from contextvars import ContextVar

from runner.execution.attempt import Attempt
from runner.execution.hooks import NO_ERROR, HeldOnLoop, Hook, cancellable_through
from runner.execution.modes import AWAITING, BLOCKING
from runner.execution.scoped import is_refusal_by, scoped

hooked_attempt = ContextVar[Attempt | None]("runner_hooked_attempt", default=None)
"""Set in a hook's own code, which is in no place of the run, so that `current_run()` works there."""


class Arounds:
    """`enter` and `exit` return a hook's error: raised in a coroutine, `StopIteration` would be replaced."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._entered: list[AbstractContextManager[object] | AbstractAsyncContextManager[object]] = []

    async def enter(self, hooks: Sequence[Hook]) -> BaseException | None:
        """Stops at the first hook that raises. `exit` must follow in either case."""
        try:
            for hook in hooks:
                with self._in_hook():
                    manager = hook.open()
                    if isinstance(manager, AbstractAsyncContextManager) and self._attempt.mode is BLOCKING:
                        manager = HeldOnLoop(manager, self._attempt.tasks)
                    if isinstance(manager, AbstractAsyncContextManager):
                        with cancellable_through(self._attempt.tasks):
                            await manager.__aenter__()
                    else:
                        manager.__enter__()
                self._entered.append(manager)
        except BaseException as error:
            return error
        return None

    async def exit(self, failure: BaseException | None) -> BaseException | None:
        """Returns `failure`, or the error that a hook has raised in its stead."""
        if self._attempt.mode is AWAITING:
            with suppress(asyncio.CancelledError):  # meant for the agent, which ran in this task and has ended
                await asyncio.sleep(0)
        while self._entered:
            manager = self._entered.pop()
            details = NO_ERROR if failure is None else (type(failure), failure, failure.__traceback__)
            with self._in_hook():
                try:
                    if isinstance(manager, AbstractAsyncContextManager):
                        with cancellable_through(self._attempt.tasks):
                            await manager.__aexit__(*details)
                    else:
                        manager.__exit__(*details)
                except BaseException as error:
                    failure = failure if is_refusal_by(failure, error) else error
        return failure

    @scoped
    def _in_hook(self) -> Iterator[None]:
        reset = hooked_attempt.set(self._attempt)
        try:
            yield
        finally:
            hooked_attempt.reset(reset)
