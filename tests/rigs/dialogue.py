"""A model for pydantic-ai agents that needs no server, and says what the test tells it to."""

import json

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from runner.integrations.pydantic_ai import RunnerDurability
from tests.rigs.provider import INPUT_TOKENS, OUTPUT_TOKENS, Call


class Dialogue:
    """Each reply is a text, a `Call`, a list of them, or an error to raise. None is given twice."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []
        self.model = FunctionModel(self._whole, stream_function=self._stream)

    def agent(self, *tools, capabilities=(), **options):
        return Agent(self.model, tools=tools, capabilities=[*capabilities, RunnerDurability()], **options)

    def told(self):
        """What the model has heard from tools, as of its last request."""
        parts = [part for message in self.requests[-1] for part in message.parts]
        return [part.content for part in parts if part.part_kind in ("tool-return", "retry-prompt")]

    def _next(self, messages):
        self.requests.append(list(messages))
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return [reply] if isinstance(reply, Call) else reply

    async def _whole(self, messages, _):
        if isinstance(reply := self._next(messages), str):
            parts = [TextPart(reply)]
        else:
            parts = [ToolCallPart(call.name, call.arguments, call.id) for call in reply]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS))

    async def _stream(self, messages, _):
        if isinstance(reply := self._next(messages), str):
            for character in reply:
                yield character
        else:
            for index, call in enumerate(reply):
                yield {index: DeltaToolCall(call.name, json.dumps(call.arguments), tool_call_id=call.id)}


def conversing(agent, prompt="Hello", **options):
    """A Runner agent that has one conversation."""

    async def converse():
        return (await agent.run(prompt, **options)).output

    return converse
