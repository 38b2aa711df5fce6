"""One tool call as a step, with the effect that the tool declares."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from pydantic_ai import ModelRetry, ToolCallPart, ToolFailed, UserError

from persistence.errors import InvalidInput
from recovery.classify.categories import TRANSIENT
from recovery.classify.causes import classify
from recovery.errors import NotApplied
from runner.execution.toolkit import Conversation, Declaration, Tool, declaration_of, schema_problem
from runner.integrations._declarations import METADATA_KEY
from runner.integrations.pydantic_ai._declarations import declared_step, schema_of

Outcome = dict[str, Any]
"""How a call ended, in the JSON that pydantic-ai has every engine store and promises to go on reading."""

Handler = Callable[[Any], Awaitable[Outcome]]
"""Has pydantic-ai make the call that the parameters describe."""

current_tool_call = ContextVar[ToolCallPart | None]("runner_tool_call", default=None)

_WHOLE = "pydantic_ai_outcome"
_NOT_DONE = ("model_retry", "tool_failed", "validation_error", "approval_required", "run_cancelled")


class ToolDeclined(NotApplied):
    """The tool did not do its work, and the model is told why. As an error, it replays and leaves the key free."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.get("message", outcome["kind"]))
        self.kind, self.outcome = outcome["kind"], outcome

    @cached_property
    def outcome(self) -> Outcome:
        """Made from the message, for a replayed error whose own outcome was too long to be journaled."""
        return {"kind": "model_retry" if self.kind == "validation_error" else self.kind, "message": str(self)}


class ToolError(Exception):
    """A tool that Runner cannot see into has reported an error."""


async def call_tool(conversation: Conversation, params: Any, handler: Handler) -> Outcome:
    try:
        return _to_outcome(await conversation.call_tool(await _prepare(params, handler)))
    except ToolDeclined as declined:
        if declined.kind == "model_retry" and _has_only(declined.outcome, "message"):
            # If the tool has no retries left, the attempt fails with this error, and so a redrive makes the call again.
            raise ModelRetry(str(declined)) from declined
        return declined.outcome


async def _prepare(params: Any, handler: Handler) -> "_Tool":
    # The name is the one that the model used. `params` has lost a prefix, and two toolsets must not share results.
    call = current_tool_call.get()
    name = call.tool_name if call and call.tool_call_id == params.ctx.tool_call_id else params.name
    schema = schema_of(getattr(params, "tool", None))
    tool_def = params.tool.tool_def if hasattr(params, "tool") else params.tool_def
    tool = _Tool(name, declared_step(replace(tool_def, name=name), schema and schema.function), params, handler)
    if schema:
        await tool.bind_function(schema)
    else:
        is_once = tool.declaration.effect == "once"
        if is_once and (problem := schema_problem(tool_def.parameters_json_schema, params.tool_args)):
            raise ModelRetry(problem)
        tool.bind_json(params.tool_args)
    return tool


class _Tool(Tool):
    state_name = "ctx.deps"
    how_to_be_no_step = (
        f"Give it metadata={{{METADATA_KEY!r}: False}}, or if its toolset is dynamic, metadata in place of @step."
    )

    def __init__(self, name: str, declaration: Declaration, params: Any, handler: Handler) -> None:
        super().__init__(name, declaration)
        self._params, self._handler = params, handler
        self._raised: BaseException | None = None  # by the tool's function

    async def bind_function(self, schema: Any) -> None:
        """Have pydantic-ai work out the function's arguments, and arrange to see what the function raises."""
        params, function = self._params, schema.function
        owner: tuple[object, ...] = ()
        if declaration_of(function):  # this call is the step, so the function runs without its decorator
            owner = (function.__self__,) if inspect.ismethod(function) else ()
            schema = replace(schema, function=partial(self.declaration.function, *owner))

        async def bind(*args: Any, **kwargs: Any) -> None:
            self.bind((*owner, *args), kwargs, params.ctx, params.ctx.deps)

        async def watched(*arguments: Any) -> Any:
            try:
                return await schema.call(*arguments)
            except BaseException as error:  # which pydantic-ai would reduce to a message
                self._raised = error
                raise

        await replace(schema, function=bind, is_async=True).call(params.tool_args, params.ctx)
        self._params = replace(params, tool=replace(params.tool, call_func=watched))

    async def perform(self) -> Any:
        self._raised = None
        outcome = await self._handler(self._params)
        if outcome["kind"] not in _NOT_DONE:
            return _to_result(outcome)
        if self.declaration.effect == "once" and outcome["kind"] != "approval_required":
            self._require_refusal(outcome)
        raise ToolDeclined(outcome)

    def _require_refusal(self, outcome: Outcome) -> None:
        """Only the tool's own word shows that it did not write. Anything else leaves it in doubt."""
        raised, message = self._raised, outcome.get("message") or str(outcome.get("errors"))
        if raised is None:
            raise ToolError(message)
        if isinstance(raised, asyncio.CancelledError):  # by the tool's timeout=
            raise TimeoutError(message)
        if not isinstance(raised, ModelRetry | ToolFailed):
            raise raised
        if cause := transient_cause(raised.__cause__ if raised.__suppress_context__ else raised.__context__):
            raise cause

    def error_for_user(self, message: str) -> Exception:
        return UserError(message)

    def error_for_model(self, message: str) -> Exception:
        return ToolFailed(message)

    def is_for_model(self, error: Exception) -> bool:
        return isinstance(error, ToolDeclined)

    def result_for_undo(self, result: Any) -> Any:
        outcome = _to_outcome(result)
        value = outcome.get("result")
        if outcome["kind"] == "tool_return" and isinstance(value, dict) and value.get("kind") == "tool-return":
            return value["return_value"]
        with suppress(TypeError, NameError, InvalidInput):
            return self.declaration.load_result(json.dumps(value))
        return value

    def check_resolved(self, result: str) -> None:
        """Check against the tool's return type, where that type is JSON's and is what the model gets."""
        if "ToolReturn" not in str(self.declaration.return_annotation):
            with suppress(TypeError, NameError):
                self.declaration.load_result(result)

    def error_of_stub(self, error: Exception) -> Exception:
        if not isinstance(error, ModelRetry | ToolFailed):
            return error
        kind = "model_retry" if isinstance(error, ModelRetry) else "tool_failed"
        return ToolDeclined({"kind": kind, "message": error.message})


def transient_cause(cause: BaseException | None) -> BaseException | None:
    """The error that a tool was handling when it declined, if that error shows that its write may have gone out."""
    return cause if cause and not isinstance(cause, NotApplied) and classify(cause).category in TRANSIENT else None


# A plain return value is stored bare. So a probe, a fallback, a stub and `dlq resolve` give what the tool would have.


def _to_result(outcome: Outcome) -> Any:
    bare = outcome["kind"] == "tool_return" and _has_only(outcome, "result")
    return outcome["result"] if bare and not _is_whole(outcome["result"]) else {_WHOLE: outcome}


def _to_outcome(result: Any) -> Outcome:
    return result[_WHOLE] if _is_whole(result) else {"kind": "tool_return", "result": result}


def _has_only(outcome: Outcome, key: str) -> bool:
    return not any(outcome[other] for other in outcome.keys() - {"kind", key})


def _is_whole(result: Any) -> bool:
    return isinstance(result, dict) and _WHOLE in result
