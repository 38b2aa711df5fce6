"""pydantic-ai's own suite for engines, against the executor and a real Redis."""

import anyio.to_thread
import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from runner.integrations.pydantic_ai import RunnerDurability


class Engine:
    """Each attempt ends in a transient error after the agent has answered, so the run can always be recovered."""

    name = "Runner"
    durability = RunnerDurability

    def __init__(self, rig):
        self.rig = rig

    async def run(self, agent, prompt):
        async def converse():
            try:
                self.output = (await agent.run(prompt)).output
            except Exception as error:
                self.output = error
            raise ConnectionError("the test wants another attempt")

        return await self._attempt(self.rig.enqueue(converse))

    async def recover(self, run, *, after=None):
        if after is not None:
            self._cut_journal(run.id, after)
        self.rig.advance(400)
        return await self._attempt(run.id)

    def _cut_journal(self, run_id, kept):
        store = self.rig.store
        cut = [step for step in self.rig.client.get(run_id).steps if step.state == "completed"][kept]
        entries, _ = store.queries.journal(run_id)
        later = [field for field, entry in entries.items() if entry.started_at >= entries[cut.step_key].started_at]
        with store.connection.reach() as redis:
            redis.hdel(store.keys.journal + run_id, *later)

    async def _attempt(self, run_id):
        self.output = None
        run = await anyio.to_thread.run_sync(self.rig.attempt, run_id)
        units = {state: [step.name for step in run.steps if step.state == state] for state in ("completed", "failed")}
        return EngineRun(run_id, self.output, units["completed"], failed=units["failed"])


class TestRunner(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, rig, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")  # or a missing package would skip its case
        return Engine(rig)
