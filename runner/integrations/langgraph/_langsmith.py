"""Keeps LangSmith's bookkeeping out of the order that a replay follows.

LangChain wraps each middleware in LangSmith's `traceable`, which goes to a thread before and after the call, even with
tracing off. Runner journals the order in which an agent's threads return. A thread that ran only because an error
or an interrupt was passing would not run in a replay, which would wait two seconds for it.
"""

from collections.abc import Callable
from contextvars import Context
from typing import Any

from langsmith import set_runtime_overrides
from langsmith._runtime_overrides import get_runtime_overrides

from runner.execution.toolkit import between_steps


def keep_bookkeeping_on_the_loop() -> None:
    earlier = get_runtime_overrides().aio_to_thread

    async def to_thread(stock: Any, context: Context, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if between_steps():
            return context.run(work, *args, **kwargs)
        return await (
            earlier(stock, context, work, *args, **kwargs) if earlier else stock(context, work, *args, **kwargs)
        )

    set_runtime_overrides(aio_to_thread=to_thread)
