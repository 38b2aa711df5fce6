"""Sends a command past redis-py's client and pool, whose bookkeeping takes three times the CPU of the call itself."""

import os
import time
from contextlib import suppress
from typing import Any, NamedTuple

import hiredis
import redis

WARM_SECONDS = 0.5


class _Warm(NamedTuple):
    connection: Any
    until: float
    pid: int


class Shortcut:
    """Keeps the connections that have just answered out of the pool. Any other is first checked by the pool."""

    def __init__(self, pool: redis.ConnectionPool) -> None:
        self._pool = pool
        self._warm: list[_Warm] = []
        self._most_warm = pool.max_connections // 4  # other calls need the pool too

    def send(self, *command: str | int) -> Any:
        connection = self._take()
        try:
            connection.send_packed_command(_pack(connection, command), check_health=False)
            reply = connection.read_response()
        except BaseException as error:
            if not isinstance(error, redis.ResponseError):
                connection.disconnect()  # its reply may yet come, and be taken for another's
            self._pool.release(connection)
            self.release_all()  # they may have met the same fault
            raise
        if len(self._warm) < self._most_warm:
            self._warm.append(_Warm(connection, time.monotonic() + WARM_SECONDS, os.getpid()))
        else:
            self._pool.release(connection)
        return reply

    def release_all(self) -> None:
        with suppress(IndexError):
            while True:
                if (warm := self._warm.pop()).pid == os.getpid():  # else it is the parent's of this fork
                    self._pool.release(warm.connection)

    def _take(self) -> Any:
        try:
            warm = self._warm.pop()
        except IndexError:
            return self._pool.get_connection()
        if warm.until > time.monotonic() and warm.pid == os.getpid():
            return warm.connection
        self._warm.append(warm)
        self.release_all()
        return self._pool.get_connection()


def _pack(connection: Any, command: tuple[str | int, ...]) -> Any:
    try:
        return [hiredis.pack_command(command)]  # type: ignore[arg-type]
    except UnicodeEncodeError:  # a lone surrogate, which the client's encoder replaces
        return connection.pack_command(*command)
