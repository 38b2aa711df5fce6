"""A request to a chat model as a read step."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models._compat_bridge import message_to_events
from langchain_core.language_models.chat_model_stream import AsyncChatModelStream, ChatModelStream
from langchain_core.messages import AIMessage, AIMessageChunk, convert_to_messages, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel
from pydantic_core import from_json, to_jsonable_python

from persistence.model.digests import digest
from runner.authoring.context import current_run
from runner.authoring.streaming import emit
from runner.execution.toolkit import between_steps, failure, inside_step, service_at
from runner.execution.toolkit.graphs import ModelRequest
from runner.integrations.langgraph._message_ids import without_ids
from runner.integrations.langgraph._settings import model_name, users_settings
from runner.integrations.langgraph._sites import graph_here, site_here
from runner.integrations.langgraph._values import pack, unpack
from runner.integrations.langgraph._views import original_of, view_of

M = TypeVar("M", bound=BaseChatModel)

_URL_FIELDS = "openai_api_base", "anthropic_api_url", "base_url", "api_base", "endpoint_url", "azure_endpoint"
_STRUCTURED = "response_format", "ls_structured_output_format"

if TYPE_CHECKING:
    _Base = BaseChatModel
else:
    _Base = object


class ModelOptions(NamedTuple):
    emit_text: bool
    circuit: bool
    alone_in_node: bool  # as in `create_agent`, so the turn identifies a request, whatever its messages are


def durable_model(model: M, options: ModelOptions) -> M:
    if isinstance(model, _DurableModel):
        own = model.runner_options
        options = options._replace(
            emit_text=own.emit_text or options.emit_text, circuit=own.circuit and options.circuit
        )
    return view_of(model, _DurableModel, options)


class _DurableModel(_Base):
    """Everything that LangChain builds on a model, such as `bind_tools` and `batch`, comes down to these methods."""

    if TYPE_CHECKING:
        runner_options: ModelOptions

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        stock = original_of(self)

        def ask() -> AIMessage:
            if _emits(self, config, kwargs):
                return _counted(_whole([_emitted(chunk) for chunk in stock.stream(input, config, **kwargs)]))
            return _counted(stock.invoke(input, config, **kwargs))

        if between_steps():
            return _loaded(_request(self, input, config, kwargs).make(lambda: _stored(ask())))
        return ask() if inside_step() else stock.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        stock = original_of(self)

        async def ask() -> AIMessage:
            if _emits(self, config, kwargs):
                return _counted(_whole([_emitted(chunk) async for chunk in stock.astream(input, config, **kwargs)]))
            return _counted(await stock.ainvoke(input, config, **kwargs))

        async def ask_and_store() -> Any:
            return _stored(await ask())

        if between_steps():
            return _loaded(await _request(self, input, config, kwargs).make_async(ask_and_store))
        return await (ask() if inside_step() else stock.ainvoke(input, config, **kwargs))

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[AIMessageChunk]:
        """The agent's own code gets a response once it is whole and stored."""
        if between_steps():
            yield _as_chunk(self.invoke(input, config, **kwargs))
        else:
            yield from super().stream(input, config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        if between_steps():
            yield _as_chunk(await self.ainvoke(input, config, **kwargs))
        else:
            async for chunk in super().astream(input, config, **kwargs):
                yield chunk

    def stream_events(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Only version 3 needs a step here: it goes straight to the provider, while the others use `stream`."""
        if kwargs.get("version") != "v3" or not between_steps():
            return super().stream_events(input, config, **kwargs)
        del kwargs["version"]
        return _filled(ChatModelStream(), self.invoke(input, config, **kwargs))

    def astream_events(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if kwargs.get("version") != "v3" or not between_steps():
            return super().astream_events(input, config, **kwargs)
        del kwargs["version"]

        async def stream() -> Any:
            return _filled(AsyncChatModelStream(), await self.ainvoke(input, config, **kwargs))

        return stream()

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_between_steps("generate")
        return super().generate(*args, **kwargs)

    async def agenerate(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_between_steps("agenerate")
        return await super().agenerate(*args, **kwargs)


def _refuse_between_steps(method: str) -> None:
    if between_steps():
        raise failure(
            TypeError(f"A model's {method}() is not journaled. Use invoke() or batch(), or call it in a step.")
        )


def _request(model: _DurableModel, input: Any, config: RunnableConfig | None, kwargs: dict[str, Any]) -> ModelRequest:
    request = partial(ModelRequest, site_here(), _service(model) if model.runner_options.circuit else None)
    if model.runner_options.alone_in_node:
        return request()
    messages = input.to_messages() if isinstance(input, PromptValue) else [input] if isinstance(input, str) else input
    settings = {**kwargs, "temperature": getattr(model, "temperature", None)}
    if configured := _plain(users_settings(ensure_config(config)["configurable"])):
        settings["configurable"] = configured
    return request(
        messages=_digest(without_ids(convert_to_messages(messages))),
        model=model_name(model),
        settings=_digest(settings),
    )


def _plain(settings: dict[Any, Any]) -> dict[str, Any]:
    """Without the clients, stores and other objects that apps also pass in `configurable`."""
    return {
        str(name): _plain(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if isinstance(value, dict | str | int | float)
    }


def _digest(value: Any) -> str:
    """An object that is not data, such as the class of a structured output, counts by its name."""
    named = to_jsonable_python(
        value, bytes_mode="hex", fallback=lambda one: getattr(one, "__name__", type(one).__name__)
    )
    return digest(named)


def _service(model: BaseChatModel) -> str:
    """LangChain has no one name for a model's URL. Without one, the service is the provider."""
    client_url = getattr(getattr(model, "root_client", None), "base_url", None)
    url = client_url or next(filter(None, (getattr(model, name, None) for name in _URL_FIELDS)), "")
    return service_at(str(url)) or model._llm_type


def _emits(model: _DurableModel, config: RunnableConfig | None, kwargs: dict[str, Any]) -> bool:
    return (
        model.runner_options.emit_text
        and kwargs.keys().isdisjoint(_STRUCTURED)
        and TAG_NOSTREAM not in (*ensure_config(config).get("tags", ()), *(model.tags or ()))
    )


def _emitted(chunk: AIMessage) -> AIMessage:
    if chunk.text:
        emit(str(chunk.text))
    return chunk


def _whole(chunks: list[Any]) -> Any:
    """A model that cannot stream yields one whole message."""
    return message_chunk_to_message(add_ai_message_chunks(*chunks) if len(chunks) > 1 else chunks[0])


def _counted(response: AIMessage) -> AIMessage:
    usage: Any = response.usage_metadata or {}
    tokens = {name: usage.get(name, 0) for name in ("input_tokens", "output_tokens")}
    current_run().add_usage(model_calls=1, **tokens)
    return response


def _stored(response: AIMessage) -> Any:
    # OpenAI's SDK puts an instance of the output's class here, and LangChain's parser takes its JSON as well.
    if isinstance(parsed := response.additional_kwargs.get("parsed"), BaseModel):
        try:
            response.additional_kwargs["parsed"] = from_json(response.text)
        except ValueError:
            response.additional_kwargs["parsed"] = parsed.model_dump(mode="json", by_alias=True)
    return pack(response)


def _loaded(stored: Any) -> AIMessage:
    """A test's stub may give just the text, or the fields of a message."""
    response = unpack(stored)
    if not isinstance(response, AIMessage):
        response = AIMessage(response) if isinstance(response, str) else AIMessage(**response)
    if graph := graph_here():
        graph.note_response(response)
    return response


def _filled(stream: Any, response: AIMessage) -> Any:
    for event in message_to_events(response, message_id=response.id):
        stream.dispatch(event)
    return stream


def _as_chunk(response: AIMessage) -> AIMessageChunk:
    return AIMessageChunk(**{**dict(response), "type": "AIMessageChunk"}, chunk_position="last")
