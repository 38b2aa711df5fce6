"""One call of a tool's function as a step, with the effect that the tool declares."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self

from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables.config import run_in_executor
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, model_serializer

from persistence.errors import InvalidInput
from recovery.classify.categories import TRANSIENT
from recovery.classify.causes import classify
from recovery.errors import ApprovalDenied, NotApplied
from runner.execution.toolkit import declaration_of, failure, schema_problem, scoped
from runner.execution.toolkit.graphs import GraphTool
from runner.integrations.langgraph._declarations import declared_step, injected_names
from runner.integrations.langgraph._interrupts import Asked, ask_again, own_scratchpad, what_is_asked
from runner.integrations.langgraph._sites import site_here
from runner.integrations.langgraph._values import pack, unpack

_RAISED = "langgraph_parent_command"


class ToolDeclined(NotApplied):
    """The tool raised a `ToolException` and did not do its work. As an error, it replays and leaves the key free."""

    def __init__(self, message: str, content: Any = None) -> None:
        super().__init__(message)
        self.content = content  # what the model is told, if the tool handles its errors


class ToolAsked(NotApplied):
    """The tool called `interrupt()`. As in LangGraph, it runs again from its start once there is an answer."""

    def __init__(self, asked: str) -> None:
        super().__init__("The tool has a question for a person.")
        self.asked = asked  # JSON


class ToolError(Exception):
    """A tool has reported an error, and may have written all the same."""


class _ForModel(ToolException):
    def __init__(self, content: Any) -> None:
        super().__init__(str(content))
        self.content = content


class _Unstorable(BaseModel):
    """A write's result that no replay can have. The step warns of that, and this pass still gets the value."""

    value: Any
    why: str

    @model_serializer
    def store(self) -> Any:
        raise ValueError(self.why)


def error_handler(tool: BaseTool) -> Callable[[ToolException], Any]:
    """The tool's own `handle_tool_error`, which also takes what Runner has to tell the model."""

    def handle(error: ToolException) -> Any:
        if isinstance(error, _ForModel):
            return error.content
        if not (handler := tool.handle_tool_error):
            raise error
        if callable(handler):
            return handler(error)
        return handler if isinstance(handler, str) else error.args[0] if error.args else "Tool execution error"

    return handle


class ToolCall(GraphTool):
    state_name = "runtime.context"
    how_to_be_no_step = "Give it metadata={'runner': False}."

    def __init__(self, tool: BaseTool, function: Callable[..., Any], call_id: str | None) -> None:
        super().__init__(tool.name, declared_step(tool, function))
        self._tool, self._call_id = tool, call_id  # there is no id if the agent's own code calls the tool
        self.is_called_by_model = call_id is not None
        self._has_only_a_schema = isinstance(tool.args_schema, dict)
        self._function: Callable[[], Any] = function
        self._answers: list[Any] = []  # to the tool's calls of `interrupt()`, in order

    @classmethod
    def of(
        cls, tool: BaseTool, function: Callable[..., Any], call_id: str | None, args: Any, kwargs: dict[str, Any]
    ) -> Self:
        call, injected = cls(tool, function, call_id), injected_names(tool, kwargs)
        if declaration_of(function) and inspect.ismethod(function):
            args = function.__self__, *args
        call._function = partial(call.declaration.function, *args, **kwargs)  # this call is the step, so without @step
        if call._has_only_a_schema:
            call.check_arguments(kwargs)
            call.bind_json({name: value for name, value in kwargs.items() if name not in injected})
        else:
            contexts = (one.context for one in kwargs.values() if isinstance(one, ToolRuntime))
            call.bind_without(args, kwargs, injected, next(contexts, None))
        return call

    def result(self) -> Any:
        while True:
            with self._between_steps():  # ends without an error once a question is answered, for the next round
                return self._loaded(self.call(site_here(self._call_id)))

    async def result_async(self, on_thread: bool) -> Any:
        if on_thread:
            self._function = partial(run_in_executor, None, self._function)
        while True:
            with self._between_steps():
                return self._loaded(await self.call_async(site_here(self._call_id)))

    def perform_blocking(self) -> Any:
        try:
            with self._in_step():
                return self._stored(self._function())
        except ParentCommand as handoff:
            return {_RAISED: self._stored(handoff.args[0])}

    async def perform(self) -> Any:
        try:
            with self._in_step():
                return self._stored(await self._function())
        except ParentCommand as handoff:
            return {_RAISED: self._stored(handoff.args[0])}

    @scoped
    def _between_steps(self) -> Iterator[None]:
        """Give LangChain the errors that it knows. If the tool has a question that is answered, raise nothing."""
        try:
            yield
        except ToolAsked as asked:
            question = Asked(*json.loads(asked.asked))
        except ToolDeclined as declined:
            raise (
                ToolException(str(declined)) if declined.content is None else _ForModel(declined.content)
            ) from declined
        except ApprovalDenied as denial:
            if not self.is_called_by_model:
                raise
            # The model gets the person's note, but not their name.
            raise _ForModel(f"The tool call was denied. {denial.note or ''}".strip()) from None
        else:
            return
        self._answers.append(ask_again(question))

    @scoped
    def _in_step(self) -> Iterator[None]:
        answers, unanswered = iter(self._answers), list[Asked]()

        def answer() -> Any:
            asked = what_is_asked()
            for given in answers:
                with suppress(ValueError):  # the inbox could check only the schema, so the question is put again
                    if asked.check:
                        asked.check(given)
                    return given
            unanswered.append(asked)
            return None

        try:
            with own_scratchpad(answer):
                yield
        except GraphInterrupt:
            if not unanswered:
                raise
            raise ToolAsked(json.dumps(unanswered[0][:2])) from None
        except ToolException as error:
            raise self._declined(error) from error
        if unanswered:
            message = f"Tool {self.name} went on after interrupt(), which nobody has answered."
            raise failure(RuntimeError(f"{message} GraphInterrupt is an Exception, so let it pass your handlers."))

    def _declined(self, error: ToolException) -> Exception:
        is_in_doubt = self.declaration.effect == "once" and self.may_have_written(error)
        return ToolError(str(error)) if is_in_doubt else self.error_of_stub(error)

    def may_have_written(self, error: ToolException) -> bool:
        """Only the tool's own word shows that it did not write. Anything else leaves a `once` tool in doubt."""
        cause = error.__cause__ if error.__suppress_context__ else error.__context__
        if isinstance(cause, NotApplied):
            return False
        return self._has_only_a_schema or (cause is not None and classify(cause).category in TRANSIENT)

    def check_arguments(self, kwargs: dict[str, Any]) -> None:
        """Before the call, since a server's complaint about them would look like any other error."""
        schema: Any = self._tool.args_schema
        if self._has_only_a_schema and self.declaration.effect == "once":
            injected = injected_names(self._tool, kwargs)
            if problem := schema_problem(schema, {name: one for name, one in kwargs.items() if name not in injected}):
                raise self.error_for_model(problem)

    def _stored(self, result: Any) -> Any:
        if self.is_called_by_model and not self.has_undo:
            has_artifact = self._tool.response_format == "content_and_artifact" and type(result) is tuple and result
            result = (_as_content(result[0]), *result[1:]) if has_artifact else _as_content(result)
        try:
            return pack(result, self._call_id)
        except InvalidInput as problem:
            if self.declaration.effect == "read":
                raise
            return _Unstorable(value=result, why=str(problem))

    def _loaded(self, stored: Any) -> Any:
        if isinstance(stored, dict) and _RAISED in stored:
            raise ParentCommand(self._unpacked(stored[_RAISED]))
        result = self._unpacked(stored)
        lacks_artifact = self._tool.response_format == "content_and_artifact" and not isinstance(result, tuple)
        return (result, None) if lacks_artifact else result  # as from a stub or an operator

    def _unpacked(self, stored: Any) -> Any:
        """What the tool's own function returned."""
        return stored.value if isinstance(stored, _Unstorable) else unpack(stored, self._call_id)

    def result_for_undo(self, result: Any) -> Any:
        return self._unpacked(result)

    def error_for_model(self, message: str) -> Exception:
        return _ForModel(message) if self.is_called_by_model else ToolException(message)

    def error_for_user(self, message: str) -> BaseException:
        return failure(RuntimeError(message))

    def is_for_model(self, error: Exception) -> bool:
        return isinstance(error, ToolAsked) or (isinstance(error, ToolDeclined) and error.content is not None)

    def error_of_stub(self, error: Exception) -> Exception:
        if not isinstance(error, ToolException):
            return error
        return ToolDeclined(str(error), error_handler(self._tool)(error) if self._tool.handle_tool_error else None)

    def check_resolved(self, result: str) -> None:
        """Check against the tool's return type, where that type is what the model gets."""
        annotation = str(self.declaration.return_annotation)
        if self._tool.response_format == "content" and "Command" not in annotation and "ToolMessage" not in annotation:
            with suppress(TypeError, NameError):
                self.declaration.load_result(result)


def _as_content(result: Any) -> Any:
    """The model gets `str()` of a result that is not JSON, so the object itself need not be stored."""
    if any(isinstance(one, ToolOutputMixin) for one in (result if isinstance(result, list) else [result])):
        return result
    try:
        plain = json.loads(json.dumps(result))
    except (TypeError, ValueError):
        return str(result)
    return tuple(plain) if isinstance(result, tuple) else plain
