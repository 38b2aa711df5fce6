import logging
import sys
from contextlib import ExitStack

import psycopg
from dbos import DBOS as Library
from dbos import DBOSClient

from benchmarks.systems import Fate, System
from benchmarks.systems.postgres import fresh_postgres


class DBOS(System):
    """On PostgreSQL, which always syncs its commits."""

    def __init__(self, stack: ExitStack, durable: bool, poll: float = 1.0, prefetch: bool = False) -> None:
        self.folder, url = stack.enter_context(fresh_postgres())
        self.environment = {"BENCH_DATABASE": url}
        self._poll, self._prefetch = poll, prefetch
        logging.getLogger("dbos").disabled = True  # in this process: it would announce every migration
        Library.migrate(url)
        self._client = DBOSClient(system_database_url=url)
        stack.callback(self._client.destroy)
        self._database = stack.enter_context(psycopg.connect(url, autocommit=True))

    def command(self, threads: int) -> list[str]:
        return [
            sys.executable,
            "-m",
            "benchmarks.apps.on_dbos",
            str(threads),
            str(self._poll),
            str(int(self._prefetch)),
        ]

    def enqueue(self, job: str, value: object) -> str:
        return self._client.enqueue({"workflow_name": job, "queue_name": "default"}, value).get_workflow_id()

    def finished(self) -> int:
        query = "SELECT count(*) FROM dbos.workflow_status WHERE completed_at IS NOT NULL"  # it has an index
        return self._database.execute(query).fetchone()[0]

    def fate(self, job_id: str) -> Fate:
        for workflow in self._client.list_workflows(workflow_ids=[job_id]):
            states = {"SUCCESS": "completed", "ENQUEUED": "pending", "PENDING": "pending"}
            return Fate(states.get(workflow.status, "failed"), workflow.output)
        return Fate("unknown")
