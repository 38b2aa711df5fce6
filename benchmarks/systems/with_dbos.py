import json
import logging
import sys
from contextlib import ExitStack

import psycopg
from dbos import DBOS as Library
from dbos import DBOSClient

from benchmarks.systems import Fate, System
from benchmarks.systems.postgres import fresh_postgres


class DBOS(System):
    """On PostgreSQL, which always syncs its commits. The settings are those of its queue."""

    def __init__(self, stack: ExitStack, durable: bool, **settings: float) -> None:
        self.folder, url = stack.enter_context(fresh_postgres())
        self.environment = {"BENCH_DATABASE": url, "BENCH_SETTINGS": json.dumps(settings)}
        logging.getLogger("dbos").disabled = True  # in this process: it would announce every migration
        Library.migrate(url)
        self._client = DBOSClient(system_database_url=url)
        stack.callback(self._client.destroy)
        self._database = stack.enter_context(psycopg.connect(url, autocommit=True))

    def command(self, threads: int) -> list[str]:
        return [sys.executable, "-m", "benchmarks.apps.on_dbos", str(threads)]

    def enqueue(self, job: str, value: object) -> str:
        return self._client.enqueue({"workflow_name": job, "queue_name": "default"}, value).get_workflow_id()

    def finished(self) -> int:
        query = "SELECT count(*) FROM dbos.workflow_status WHERE completed_at IS NOT NULL"  # it has an index
        return self._database.execute(query).fetchone()[0]

    def fate(self, job_id: str) -> Fate:
        for workflow in self._client.list_workflows(workflow_ids=[job_id]):
            if workflow.status in ("SUCCESS", "ENQUEUED", "PENDING"):
                return Fate("completed" if workflow.status == "SUCCESS" else "pending", workflow.output)
            return Fate("failed", cause=type(workflow.error).__name__ if workflow.error else workflow.status)
        return Fate("unknown")
