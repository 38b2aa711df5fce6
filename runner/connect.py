"""From settings to an open store."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from persistence.connection import Connection
from persistence.embedded import EmbeddedServer
from persistence.store import Store

if TYPE_CHECKING:
    from runner.settings import Settings
    from runner.worker.messages import WorkerSettings

PATIENCE_SECONDS = 2.0  # for a command, which has a person waiting


@dataclass(frozen=True)
class OpenStore:
    store: Store
    close: Callable[[], None]


def open_store(settings: "Settings | WorkerSettings", *, create: bool) -> OpenStore:
    """Starts the embedded server if there is no URL, and says nothing to Redis yet."""
    if settings.redis_url:
        connection = Connection.to(settings.redis_url)
        return OpenStore(Store(connection, settings.namespace, settings.fence_replicas), connection.close)

    server = EmbeddedServer(settings.data_dir, create=create)
    connection = Connection.to(server.url, revive=server.ensure_running)

    def close() -> None:
        connection.close()
        server.close()

    return OpenStore(Store(connection, settings.namespace, settings.fence_replicas), close)
