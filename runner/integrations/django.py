"""Gives each attempt its own Django database connections, and closes them when it is done with them.

Django renews connections between requests, and a worker has none. So a thread would keep its connection for good, and
once the database had dropped that, every run on the thread would fail.
"""

from collections.abc import Container, Iterator
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context
from functools import partial

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections  # type: ignore[import-untyped]

from runner.authoring.app import App
from runner.authoring.context import RunContext
from runner.execution.toolkit import in_background, tidying_threads

__all__ = ["install"]


def install(app: App) -> None:
    """Call this before the app registers its own `around` hooks, so that their connections are closed too."""
    app.around(_connections_of_threads)
    app.around(_connections_of_sync_to_async)


def _connections_of_threads(run: RunContext) -> Iterator[None]:
    others = _in_transaction()  # transactions that the run did not open, such as a `TestCase`'s
    _close_connections(others)
    try:
        with tidying_threads(_close_connections):
            yield
        if left_open := _in_transaction() - others:
            raise RuntimeError(f"A transaction on {min(left_open)!r} was left open, so its writes were rolled back.")
    finally:
        _close_connections(others)


def _connections_of_sync_to_async(run: RunContext) -> Iterator[None]:
    """Give `sync_to_async` a thread for this attempt. Otherwise all runs share one, and none may close its connection.

    An `async with` would make plain agents wait for the shared event loop, and any agent for a call that it gave up on.
    """
    own_thread: AbstractAsyncContextManager[object] = ThreadSensitiveContext()
    context = Context()
    with suppress(StopIteration):
        context.run(own_thread.__aenter__().send, None)  # it only sets a context variable
    resets = [variable.set(value) for variable, value in context.items()]
    try:
        yield
    finally:
        for reset in resets:
            reset.var.reset(reset)
        in_background(partial(_release_thread, own_thread), context)


async def _release_thread(own_thread: AbstractAsyncContextManager[object]) -> None:
    await sync_to_async(_close_connections)()
    await own_thread.__aexit__(None, None, None)


def _in_transaction() -> set[str]:
    return {connection.alias for connection in connections.all(initialized_only=True) if connection.in_atomic_block}


def _close_connections(spared: Container[str] = ()) -> None:
    """Close the connections of this thread."""
    for connection in connections.all(initialized_only=True):
        if connection.alias not in spared:
            with suppress(Exception):  # Django forgets a broken connection even if it cannot be closed
                connection.close()
            connection.queries_log.clear()
            if connection.in_atomic_block:  # it would take the next run's writes, and never commit them
                del connections[connection.alias]
