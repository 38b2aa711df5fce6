"""`Isolate`, which turns a failure into a fallback and an event."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from itertools import starmap
from typing import Any, TypeVar, cast

from persistence.errors import InvalidInput
from persistence.model.digests import digest
from runner.execution.caller import check_caller, error_in_hand
from runner.execution.in_flight import run_blocking, run_shielded
from runner.execution.isolation import Policy
from runner.execution.marks import HINT, Marks
from runner.execution.mode import Mode
from runner.execution.modes import AWAITING, BLOCKING
from runner.execution.place import Place, Scope, place_between_steps
from runner.execution.scopes import isolated
from runner.execution.slots import Slot
from runner.execution.unawaited import as_coroutine_function, must_be_awaited
from runner.execution.values.attributes import traits_of
from runner.execution.values.snapshots import snapshot
from runner.names import check_label

F = TypeVar("F", bound=Callable[..., Any])


class Isolate(Policy):
    """Pass it as `isolate=` to a step, a fan-out or branches, or put it on a function that calls those.

    Args:
        event_name: Names the `failure_isolated` event.
        fallback: A value, or a function of the wrapped call's arguments. It is journaled.
        catch: The categories to isolate, by real cause. All by default.
        when: A predicate on the exception, which must hold too.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        check_label(self.event_name, "An isolation event's name")

    def __call__(self, fn: F) -> F:
        """Outside a run, and inside a step, the function is left as it is."""

        def scoped(place: Place, mode: Mode, args: Any, kwargs: Any) -> Coroutine[Any, Any, Any]:
            check_caller(place)
            slot = _slot(place, _name_of(fn), args, kwargs)
            return isolated(place, mode, self, slot, fn, args, kwargs, Scope(place, error_in_hand()))

        @functools.wraps(fn)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            place = place_between_steps()
            return run_blocking(place, scoped(place, BLOCKING, args, kwargs)) if place else fn(*args, **kwargs)

        async def shielded(*args: Any, **kwargs: Any) -> Any:
            place = place_between_steps()
            return await (run_shielded(place, scoped(place, AWAITING, args, kwargs)) if place else fn(*args, **kwargs))

        @functools.wraps(fn)
        @as_coroutine_function
        def awaiting(*args: Any, **kwargs: Any) -> Any:
            start, place = functools.partial(shielded, *args, **kwargs), place_between_steps()
            return must_be_awaited(place, f"{_name_of(fn)}()", start) if place else start()

        return cast(F, awaiting if inspect.iscoroutinefunction(fn) else blocking)


def _name_of(fn: Callable[..., Any]) -> str:
    if not hasattr(fn, "__qualname__"):
        problem = f"A {type(fn).__name__} has no name for the journal to know it by."
        raise TypeError(f"{problem} Put Isolate on a function that calls it.")
    return fn.__qualname__


def _slot(place: Place, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Slot:
    """Unlike a step, an isolated function may be handed anything, such as a client or `self`.

    Such an argument counts by its type, and its traits only help a replay to choose among equal calls.
    """
    hints: dict[str, str] = {}

    def identity(label: int | str, argument: Any) -> Any:
        try:
            return snapshot(argument, "")
        except InvalidInput:
            hints[f"{HINT}{label}"] = digest(traits_of(argument))
            return type(argument).__qualname__

    known_by = [*starmap(identity, enumerate(args))], {label: identity(label, one) for label, one in kwargs.items()}
    return Slot(place, name, ("isolated", name, known_by), Marks(traits=tuple(sorted(hints.items()))))
