"""Calls a step that writes to Runner's own store, from plain or async code."""

from collections.abc import Callable
from typing import Any

from runner.execution.calls import pipeline
from runner.execution.calls.call import Call
from runner.execution.calls.identify import identify
from runner.execution.definition import StepDefinition
from runner.execution.event_loop import on_event_loop
from runner.execution.marks import NO_ORIGIN
from runner.execution.place import Place
from runner.execution.unawaited import must_be_awaited


def own_step(name: str, key: Callable[..., object] | None = None) -> Callable[[Callable[..., Any]], StepDefinition]:
    """Decorates a function with no body, whose parameters identify a call and whose annotation types the result."""
    return lambda signature: StepDefinition(signature, f"runner.{name}", "once", NO_ORIGIN, key=key)


def call_own_step(step: StepDefinition, place: Place, args: tuple[Any, ...], commit: Callable[[Call], Any]) -> Any:
    """What `commit` returns, or in async code an awaitable of that."""

    def identified() -> Call:
        call = identify(step, place, args, {})
        call.commit = commit
        return call

    if not on_event_loop():
        return pipeline.run(identified())
    return must_be_awaited(place, f"{step.name}()", lambda: pipeline.run_async(identified()))
