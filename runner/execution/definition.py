"""What `@step` was told about a function."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from persistence.errors import InvalidInput
from persistence.model.entries import STEP_EFFECTS, Effect
from recovery.retry import Retry
from runner.execution.isolation import Policy
from runner.execution.marks import Origin
from runner.execution.values.codec import Codec, resolve
from runner.execution.values.leaves import SCALARS
from runner.execution.values.snapshots import Portrait, portray
from runner.names import check_label, check_service

_RECEIVERS = ("self", "cls")


class Bound(NamedTuple):
    """A call's arguments, with the defaults."""

    arguments: dict[str, Any]  # by parameter
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def check_failure_options(owner: str, retry: object, isolate: object) -> None:
    """`retry` and `isolate` are first used at a failure, where a wrong one would raise and hide the real cause."""
    if not isinstance(retry, Retry | None):
        raise TypeError(f"{owner}: retry= takes a Retry, such as Retry(attempts=3).")
    if not isinstance(isolate, Policy | None):
        raise TypeError(f'{owner}: isolate= takes an Isolate, such as Isolate("skipped", fallback=None).')


@dataclass(frozen=True)
class StepDefinition:
    fn: Callable[..., Any]
    name: str
    effect: Effect
    origin: Origin
    undo: Callable[..., Any] | None = None
    retry: Retry | None = None
    key: Callable[..., object] | None = None
    ignore: frozenset[str] = frozenset()
    reconcile: Callable[..., Any] | None = None
    reconcile_after: float = 60
    isolate: Policy | None = None
    approval: bool | Callable[..., object] = False
    approval_timeout: float | None = None
    service: str | None = None

    def __post_init__(self) -> None:
        check_label(self.name, "A step's name")
        if self.effect not in STEP_EFFECTS:
            raise ValueError(f"Step {self.name}: effect is 'read', 'idempotent' or 'once', not {self.effect!r}.")
        if inspect.isgeneratorfunction(self.fn) or inspect.isasyncgenfunction(self.fn):
            raise TypeError(f"Step {self.name} is a generator, whose work would happen after the step. Return a list.")
        if self.reconcile and self.effect != "once":
            raise ValueError(f"Step {self.name}: only a 'once' step can be in doubt, so only it takes reconcile=.")
        if self.undo is not None and (self.effect == "read" or not callable(self.undo)):
            raise TypeError(
                f"Step {self.name}: undo= is for a write, and takes a function of its result and arguments."
            )
        check_failure_options(f"Step {self.name}", self.retry, self.isolate)
        for option, function in ("key", self.key), ("reconcile", self.reconcile):
            if function is not None and not callable(function):
                raise TypeError(f"Step {self.name}: {option}= is a function of the step's arguments.")
        if inspect.iscoroutinefunction(self.key) or inspect.iscoroutinefunction(self.approval):
            raise TypeError(f"Step {self.name}: key= and approval= take plain functions, not async ones.")
        if self.approval_timeout is not None and not self.approval:
            raise ValueError(f"Step {self.name} has approval_timeout= but no approval=.")
        if self.service is not None:
            check_service(self.service)
        bound_self = ["self"] if inspect.ismethod(self.fn) else []
        if unknown := self.ignore.difference(self.signature.parameters, bound_self):
            raise ValueError(f"Step {self.name} has no parameter {', '.join(sorted(unknown))} to ignore.")

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.fn)

    @cached_property
    def codec(self) -> Codec:
        # At first use, when the names in a forward reference exist.
        return Codec.for_result(self.fn, f"The result of step {self.name}")

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound:
        if not kwargs and (names := self._positional_names) is not None and len(args) == len(names):
            return Bound(dict(zip(names, args, strict=True)), args, kwargs)  # `Signature.bind` is ten times slower
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return Bound(bound.arguments, bound.args, bound.kwargs)

    @cached_property
    def _positional_names(self) -> tuple[str, ...] | None:
        """None unless every parameter takes one positional argument."""
        parameters = self.signature.parameters
        positional = all(one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD) for one in parameters.values())
        return tuple(parameters) if positional else None

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """The annotations of the parameters, as far as they can be resolved."""
        found = {}
        for name, parameter in self.signature.parameters.items():
            with suppress(Exception):
                if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                    found[name] = resolve(self.fn, parameter.annotation, name)
        return found

    def takes_only_scalars(self, bound: Bound) -> bool:
        """Whether every argument is a scalar, and none is ignored or is a method's receiver."""
        return self._counts_every_argument and SCALARS.issuperset(map(type, bound.arguments.values()))

    @cached_property
    def _counts_every_argument(self) -> bool:
        return not (self.ignore or inspect.ismethod(self.fn) or self.signature.parameters.keys() & _RECEIVERS)

    def given(self, bound: Bound) -> dict[str, Any]:
        """The arguments by name, without a method's receiver."""
        return {name: value for name, value in bound.arguments.items() if name not in _RECEIVERS}

    def receiver(self, bound: Bound) -> Any:
        """The object or class that a method is called on. None if there is none, or it does not count."""
        return self.holder(bound) if self.ignore.isdisjoint(_RECEIVERS) else None

    @property
    def holder_name(self) -> str:
        """What a warning calls the `holder`."""
        return "self"

    def holder(self, bound: Bound) -> Any:
        """The object in which the step may keep state."""
        if inspect.ismethod(self.fn):
            return self.fn.__self__
        return bound.arguments.get("self" if "self" in bound.arguments else "cls")

    def check_resolved(self, result: str) -> None:
        """Raise `InvalidInput` for an operator's result that the codec would take and the step must not."""

    def error_of_stub(self, error: Exception) -> Exception:
        """What the step raises when a test's stub, which replaces `fn`, has raised `error`."""
        return error

    def portraits(self, bound: Bound) -> dict[str, Portrait]:
        """The arguments that identify a call, as they are now."""
        try:
            return {
                name: portray(value, f"Argument {name} of step {self.name}")
                for name, value in bound.arguments.items()
                if name not in self.ignore and name not in _RECEIVERS
            }
        except InvalidInput as error:
            raise InvalidInput(f"{error} If it does not identify the call, name it in ignore=.") from None
