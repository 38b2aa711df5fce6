"""The way to Redis. Past this module, every fault of the store is a `StoreUnavailable`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import urlsplit

import redis

from persistence.errors import InvalidInput, StoreRefused, StoreUnavailable

POOL_SIZE = 64
SOCKET_TIMEOUT_SECONDS = 5

_PASSING_REPLIES = ("BUSY", "MISCONF", "MASTERDOWN", "NOREPLICAS", "TRYAGAIN", "UNBLOCKED")


class Connection:
    """A thread-safe Redis client that never resends by itself: the persister decides that."""

    def __init__(self, client: redis.Redis, address: str, revive: Callable[[], None] | None = None) -> None:
        self.client = client
        self.address = address
        self._revive = revive

    @classmethod
    def to(cls, url: str, revive: Callable[[], None] | None = None) -> Self:
        """`revive` is called when the server cannot be reached, to start it again."""
        try:
            pool = redis.BlockingConnectionPool.from_url(
                url,
                max_connections=POOL_SIZE,
                socket_timeout=SOCKET_TIMEOUT_SECONDS,
                socket_connect_timeout=SOCKET_TIMEOUT_SECONDS,
                protocol=2,
                decode_responses=True,
                encoding_errors="replace",
            )
            pool.connection_class(**pool.connection_kwargs)  # an unknown option fails here, not at first use
        except (ValueError, TypeError, redis.RedisError):
            # The library's message may quote part of a password.
            raise InvalidInput(
                "The Redis URL cannot be read. It looks like redis://user:password@host:6379/0, rediss://... "
                "or unix:///path, with special characters in the password percent-encoded."
            ) from None
        return cls(redis.Redis(connection_pool=pool), _without_secrets(url), revive)

    @contextmanager
    def reach(self) -> Iterator[Any]:
        """Yield the client, and translate what it raises."""
        try:
            yield self.client
        except redis.RedisError as error:
            raise self.translate(error) from None

    def translate(self, error: redis.RedisError) -> StoreUnavailable:
        said = str(error).rstrip(".")
        if isinstance(error, redis.AuthenticationError | redis.exceptions.NoPermissionError):
            return StoreRefused(f"Redis at {self.address} refused this user: {said}. Check RUNNER_REDIS_URL.")
        if isinstance(error, redis.OutOfMemoryError):
            return StoreRefused(
                f"Redis at {self.address} is full. Raise its maxmemory, shorten RUNNER_RETENTION or purge dead letters."
            )
        if isinstance(error, redis.ReadOnlyError):
            # A demoted primary keeps its clients. Only a new connection finds the new one.
            self.client.connection_pool.disconnect(inuse_connections=False)
            return StoreUnavailable(f"Redis at {self.address} is a read-only replica. Point Runner at the primary.")
        if isinstance(error, redis.ResponseError):
            kind = StoreUnavailable if said.startswith(_PASSING_REPLIES) else StoreRefused
            return kind(f"Redis at {self.address} answered: {said}.")
        if self._revive:
            self._revive()
        return StoreUnavailable(
            f"Redis at {self.address} cannot be reached: {said}. Check that it runs, and RUNNER_REDIS_URL."
        )

    def close(self) -> None:
        self.client.connection_pool.disconnect()


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
