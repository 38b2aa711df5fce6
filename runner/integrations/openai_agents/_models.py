"""A model request as a read step."""

from collections.abc import AsyncIterator
from typing import Any

from agents import Model, ModelProvider, ModelResponse

from runner.authoring.context import current_run
from runner.execution.toolkit import between_steps, inside_step, service_at
from runner.integrations.openai_agents._responses import dump_response, load_response
from runner.integrations.openai_agents._sdk_runs import current_sdk_run, require_sdk_run
from runner.integrations.openai_agents._streaming import events_of, response_of

_PARAMETERS = "system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing"


def journaled_model(model: Any) -> Any:
    """Wrap a model. A model's name is left as it is: `JournaledProvider` wraps the model that it stands for."""
    return _JournaledModel(model) if isinstance(model, Model) and not isinstance(model, _JournaledModel) else model


class JournaledProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Any:
        return journaled_model(self._provider.get_model(model_name))


class _JournaledModel(Model):
    def __init__(self, model: Model) -> None:
        self._model = model

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        if not (between_steps() or inside_step()):
            return await self._model.get_response(*args, **kwargs)
        return await self._request(args, kwargs, streamed=False)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if not (between_steps() or inside_step()):
            async for event in self._model.stream_response(*args, **kwargs):
                yield event
            return
        for event in events_of(await self._request(args, kwargs, streamed=True), str(getattr(self, "model", ""))):
            yield event

    async def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any], streamed: bool) -> ModelResponse:
        sdk_run = require_sdk_run()
        schema = (dict(zip(_PARAMETERS, args, strict=False)) | kwargs).get("output_schema")
        emit_text = sdk_run.options.emit_text and (schema is None or schema.is_plain_text())

        async def ask() -> ModelResponse:
            if streamed or emit_text:
                response = await response_of(self._model.stream_response(*args, **kwargs), emit_text)
            else:
                response = await self._model.get_response(*args, **kwargs)
            usage = response.usage
            current_run().add_usage(model_calls=1, input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
            return response

        async def ask_for_json() -> dict[str, Any]:
            return dump_response(await ask())

        if inside_step():  # the agent runs inside a step, such as another agent's tool
            return await ask()
        conversation = await sdk_run.conversation()
        stored = await conversation.read("model", ask_for_json, turn=sdk_run.turn, service=_service(self._model))
        sdk_run.turn += 1
        return load_response(stored)

    # All else that the SDK asks of a model is for the user's model to answer.

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    def get_default_model_settings(self) -> Any:
        return self._model.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self._model.get_retry_advice(request)

    def _get_request_settings(self, *args: Any, **kwargs: Any) -> Any:
        return self._model._get_request_settings(*args, **kwargs)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._model._cleanup_on_run_end(owner)
        if (sdk_run := current_sdk_run.get()) and sdk_run.own_provider:
            await sdk_run.own_provider.aclose()

    async def close(self) -> None:
        await self._model.close()


def _service(model: Model) -> str | None:
    """The host of the model's client, else the provider in a name such as LiteLLM's "anthropic/...", else None."""
    url = getattr(getattr(model, "_client", model), "base_url", None)
    provider, slash, _ = str(getattr(model, "model", "")).partition("/")
    return service_at(url and str(url)) or (provider if slash else None)
