"""The `step` decorator."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from recovery.retry import Retry
from runner.durations import Duration, to_seconds
from runner.execution.call import Call
from runner.execution.definition import Effect, StepDefinition
from runner.execution.place import current_place, current_step_key

F = TypeVar("F", bound=Callable[..., Any])


def step(
    *,
    effect: Effect,
    name: str | None = None,
    retry: Retry | None = None,
    key: Callable[..., object] | None = None,
    ignore: str | Iterable[str] = (),
    reconcile: Callable[..., Any] | None = None,
    reconcile_after: Duration = 60,
) -> Callable[[F], F]:
    """Journal a function's calls, so that a finished one is never made again in the same run.

    Args:
        effect: If it is interrupted, a `read` or an `idempotent` write runs again, and a `once` write is in doubt.
        name: The step's name in the journal, in place of the function's `__qualname__`.
        retry: Tries again in place. Without it, a transient error fails the attempt and the run is requeued.
        key: Takes the step's arguments and returns what identifies the call, anywhere in the run.
        ignore: Parameters that do not identify a call and are not stored, such as a client.
        reconcile: The probe for a `once` step in doubt. It takes the step's arguments, and returns the result or
            raises `NotApplied`.
        reconcile_after: How long to hold the probe back. It must be above the longest time that the call can take.
    """

    def decorate(fn: F) -> F:
        definition = StepDefinition(
            fn,
            name=name or fn.__qualname__,
            effect=effect,
            retry=retry,
            key=key,
            ignore=frozenset([ignore] if isinstance(ignore, str) else ignore),
            reconcile=reconcile,
            reconcile_after=to_seconds(reconcile_after, "reconcile_after"),
        )

        @functools.wraps(fn)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            call = _call(definition, args, kwargs)
            return call.run() if call else fn(*args, **kwargs)

        @functools.wraps(fn)
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            call = _call(definition, args, kwargs)
            return await (call.run_async() if call else fn(*args, **kwargs))

        return cast(F, awaiting if inspect.iscoroutinefunction(fn) else blocking)

    return decorate


def _call(step: StepDefinition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """None where the step is a plain call."""
    place = current_place.get()
    if place is not None and current_step_key.get() is None:
        return Call(step, place, args, kwargs)
    if step.effect == "read":
        return None
    if place is not None:
        raise RuntimeError(f"Step {step.name} writes, so it cannot run inside another step. Call it from the agent.")
    raise RuntimeError(
        f"Step {step.name} writes, so it runs only inside a run. Enqueue an agent that calls it; "
        "in a thread of your own, pass the context on with contextvars.copy_context().run."
    )
