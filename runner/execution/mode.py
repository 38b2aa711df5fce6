"""Runner's own code is written once, as coroutines. A mode is what those wait on: a thread, or the event loop."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

FIRST_POLL_SECONDS = 0.001
LONGEST_POLL_SECONDS = 0.2


class Mode(ABC):
    """There are two, `BLOCKING` and `AWAITING`, both in `modes`."""

    @abstractmethod
    async def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call users' code, plain or async. `fn` is positional only, since `kwargs` may have any name."""

    @abstractmethod
    async def store(self, operation: Callable[[], T]) -> T:
        """Call code that talks to the store."""

    @abstractmethod
    async def pause(self, seconds: float) -> None: ...

    @abstractmethod
    async def side_by_side(self, count: int, lane: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `lane` so many times concurrently, each to its end. A lane must not raise."""

    async def until(self, condition: Callable[[], object], seconds: float) -> None:
        """Wait for `condition`, at most so long. Polling serves threads and tasks alike."""
        deadline, poll = time.monotonic() + seconds, FIRST_POLL_SECONDS
        while not condition() and (left := deadline - time.monotonic()) > 0:
            await self.pause(min(poll, left))
            poll = min(poll * 2, LONGEST_POLL_SECONDS)
