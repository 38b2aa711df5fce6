"""One call of a framework's tool, as a step with the options that the tool has declared."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from persistence.model.entries import Effect
from runner.execution.definition import Bound, StepDefinition
from runner.execution.place import InsideAStep
from runner.execution.scoped import scoped
from runner.execution.values.codec import Codec
from runner.execution.values.snapshots import Portrait, portray


class Declaration:
    """What `@step` was told about a tool's function."""

    def __init__(self, step: StepDefinition) -> None:
        self._step = step
        self.function: Callable[..., Any] = step.fn  # without the decorator
        self.effect: Effect = step.effect
        self.needs_approval = bool(step.approval)  # for some calls, or for all
        self.is_default = False  # set for a tool that is `once` only because it has declared nothing

    @property
    def return_annotation(self) -> Any:
        return self._step.signature.return_annotation

    @cached_property
    def has_result_type(self) -> bool:
        """Whether the function is annotated with a type that can be stored."""
        try:
            self._step.codec.check_complete()
        except (TypeError, NameError):
            return False
        return self.return_annotation not in (self._step.signature.empty, Any, "Any", object)

    def load_result(self, text: str) -> Any:
        """JSON as a value of the function's return type. Raises `InvalidInput` if it does not fit."""
        return self._step.codec.load(text)


def declaration_of(function: object) -> Declaration | None:
    """None unless the function has `@step`. For a tool that declares nothing, apply `step(effect="once")` first."""
    step = getattr(function, "_step", None)
    return Declaration(step) if step else None


class Tool(ABC):
    """An integration subclasses this, and calls one of the `bind` methods before `Conversation.call_tool`."""

    state_name = "the context"  # what a warning calls the `state` of `bind`
    how_to_be_no_step = ""  # a sentence that tells the user how to make this tool the agent's own code
    returns_declared_type = False  # if set, and the declaration has a result type, `perform` gives that and not JSON

    def __init__(self, name: str, declaration: Declaration) -> None:
        self.name, self.declaration = name, declaration
        self.args: tuple[Any, ...] = ()  # with `kwargs`, what `key=`, `approval=`, the probe and the undo are given
        self.kwargs: dict[str, Any] = {}
        self._portraits: dict[str, Portrait] = {}
        self._state: object = None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], context: object, state: object) -> None:
        """For a tool with a Python function. These are the arguments that the framework would call it with.

        An argument that is the framework's `context` does not identify the call. If there is one, what the tool changes
        in `state`, the user's own object in that context, is restored on replay.
        """
        step = self.declaration._step
        bound = step.bind(args, kwargs)
        ignored = {name for name, value in bound.arguments.items() if value is context}
        self.args, self.kwargs, self._state = bound.args, bound.kwargs, state if ignored else None
        self._portraits = replace(step, ignore=step.ignore | ignored).portraits(bound)

    def bind_json(self, arguments: dict[str, Any]) -> None:
        """For a tool that has only a schema, such as one of an MCP server."""
        self.kwargs = arguments
        self._portraits = {name: portray(one, f"The input of tool {self.name}") for name, one in arguments.items()}

    @property
    def shown_arguments(self) -> dict[str, Any]:
        """For an approver: all that the tool will get, with secrets masked."""
        return {name: portrait.shown for name, portrait in self._portraits.items()}

    @abstractmethod
    async def perform(self) -> Any:
        """Have the framework call the tool. Return JSON, or raise `NotApplied` if the tool declined to do its work."""

    @abstractmethod
    def error_for_model(self, message: str) -> Exception:
        """The error by which the framework tells the model that the call has failed."""

    def error_for_user(self, message: str) -> BaseException:
        """The error by which the framework reports a mistake in the user's code. The model must not be told of it."""
        return RuntimeError(message)

    def is_for_model(self, error: Exception) -> bool:
        """Whether an error of `perform` is the tool's answer to the model. Such an error is never isolated."""
        return False

    def result_for_undo(self, result: Any) -> Any:
        """What the tool's own function returned, given the result of `perform`."""
        return result

    def check_resolved(self, result: str) -> None:  # noqa: B027
        """Raise `InvalidInput` if the JSON that an operator has given for a call in doubt is no result of the tool."""

    def error_of_stub(self, error: Exception) -> Exception:
        """What `perform` would have raised, if the tool had raised what a test's stub did."""
        return error

    async def _as_step(self, /, *_: Any, **__: Any) -> Any:
        with self._running():
            return await self.perform()

    @scoped
    def _running(self) -> Iterator[None]:
        reset = running_tool.set(self)
        try:
            yield
        except InsideAStep as error:
            problem = f"Tool {self.name} is a step, so it cannot call a write or a wait."
            raise self.error_for_user(f"{problem} {self.how_to_be_no_step}") from error
        finally:
            running_tool.reset(reset)


running_tool = ContextVar[Tool | None]("runner_running_tool", default=None)


@dataclass(frozen=True, kw_only=True)
class _ToolStep(StepDefinition):
    """The step's function takes any arguments, so what identifies the call comes from the tool."""

    tool: Tool

    @property
    def holder_name(self) -> str:
        return self.tool.state_name

    @cached_property
    def codec(self) -> Codec:
        declaration = self.tool.declaration
        return (
            declaration._step.codec
            if self.tool.returns_declared_type and declaration.has_result_type
            else super().codec
        )

    def portraits(self, bound: Bound) -> dict[str, Portrait]:
        return self.tool._portraits

    def takes_only_scalars(self, bound: Bound) -> bool:
        return False

    def given(self, bound: Bound) -> dict[str, Any]:
        return {}  # the arguments are the model's, and are made afresh for each call

    def receiver(self, bound: Bound) -> None:
        return None

    def holder(self, bound: Bound) -> Any:
        return self.tool._state

    def check_resolved(self, result: str) -> None:
        self.tool.check_resolved(result)

    def error_of_stub(self, error: Exception) -> Exception:
        return self.tool.error_of_stub(error)


def step_of(tool: Tool) -> StepDefinition:
    declared = tool.declaration._step
    options = {option.name: getattr(declared, option.name) for option in fields(declared)}
    options |= {"fn": tool._as_step, "ignore": frozenset()}
    if policy := declared.isolate:
        when = policy.when or (lambda _: True)
        options["isolate"] = replace(policy, when=lambda error: not tool.is_for_model(error) and when(error))
    if undo := declared.undo:
        options["undo"] = lambda result, /, *args, **kwargs: undo(tool.result_for_undo(result), *args, **kwargs)
    return _ToolStep(**options, tool=tool)
