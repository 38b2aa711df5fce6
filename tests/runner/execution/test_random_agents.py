"""Seeded agents that nest every construct, and meet outages, refusals, doubts, waits, drains and lost leases."""

import asyncio
import itertools
import os
import random
from collections import Counter
from functools import partial

import pytest

from runner import Isolate, NotApplied, Retry, ask, branches, fan_out, sleep, step
from tests.rigs.by_hand import LEASE

SEEDS = range(int(os.environ.get("AGENT_SEEDS", "20")))
LEAVES = ["read", "read", "once", "once", "idempotent", "approved", "other_way", "ask", "sleep"]
NODES = ["sequence", "gather", "fan_out", "branches", "isolated"]
MISHAPS = ["outage", "outage", "outage", "lost_reply", "lost_lease", "drain"]


class World:
    """Makes up an agent, and keeps the books on what its steps did. Every mishap happens once, so it must complete."""

    def __init__(self, rig, seed):
        self.rig, self.random, self.labels = rig, random.Random(seed), itertools.count()
        self.mishaps, self.effects, self.calls = {}, Counter(), []
        self.plan = self.make_up(depth=3)

    def make_up(self, depth):
        if depth == 0 or (depth < 3 and self.random.random() < 0.3):
            kind = self.random.choice(LEAVES)
            label = f"{kind} {next(self.labels)}"
            self.mishaps[label] = self.random.choices(MISHAPS, k=self.random.choice([0, 0, 1, 1, 2]))
            return kind, label, None
        children = [self.make_up(depth - 1) for _ in range(self.random.randint(2, 3))]
        return self.random.choice(NODES), children, self.random.choice([None, Retry(attempts=3, base=0)])

    def act(self, label, effect):
        self.calls.append(label)
        mishap = self.mishaps[label].pop() if self.mishaps[label] else None
        if mishap == "outage":
            raise NotApplied from ConnectionError(label)
        self.effects[label] += effect == "once"
        if mishap == "lost_reply":
            raise TimeoutError(label)
        if mishap == "lost_lease":
            self.rig.advance(LEASE + 1)
        if mishap == "drain":
            for attempt in self.rig.executor.attempts.values():
                attempt.draining = True
        return label

    def probe(self, label):
        if not self.effects[label]:
            raise NotApplied
        return label

    def decline(self, label):
        self.calls.append(f"declined {label}")
        raise NotApplied from ValueError("declined")

    def leaves(self, wrap):
        once = {"effect": "once", "reconcile": self.probe, "reconcile_after": 0}
        options = {"read": {"effect": "read"}, "idempotent": {"effect": "idempotent"}, "once": once}
        options["approved"] = {**once, "approval": True}
        steps = {
            kind: step(name=kind, **chosen)(wrap(partial(self.act, effect=chosen["effect"])))
            for kind, chosen in options.items()
        }
        return {**steps, "decline": step(name="decline", **once)(wrap(self.decline)), "ask": ask}


def expected(node):
    kind, content, _ = node
    return content if kind in LEAVES else [expected(child) for child in content]


NEVER = Isolate("never", catch="no_such_category")


def plain_agent(world):
    leaves = world.leaves(lambda fn: lambda label: fn(label))

    def run(node):
        kind, content, retry = node
        match kind:
            case "sleep":
                sleep(5)
                return content
            case "other_way":
                try:
                    return leaves["decline"](content)
                except NotApplied:
                    return leaves["once"](content)
            case "sequence" | "gather":
                return [run(child) for child in content]
            case "isolated":
                return NEVER(lambda _: [run(child) for child in content])(expected(node))
            case "fan_out":
                return fan_out(lambda i: run(content[i]), range(len(content)), concurrency=2, retry=retry)
            case "branches":
                return list(branches({str(expected(c)): partial(run, c) for c in content}, retry=retry).values())
        return leaves[kind](content)

    return lambda: run(world.plan)


def async_agent(world):
    def wrap(fn):
        async def call(label):
            await asyncio.sleep(0)
            return fn(label)

        return call

    leaves = world.leaves(wrap)

    async def run(node):
        kind, content, retry = node

        async def together(_=None):
            return await asyncio.gather(*map(run, content))

        match kind:
            case "sleep":
                await sleep(5)
                return content
            case "other_way":
                try:
                    return await leaves["decline"](content)
                except NotApplied:
                    return await leaves["once"](content)
            case "sequence":
                return [await run(child) for child in content]
            case "gather":
                return await together()
            case "isolated":
                return await NEVER(together)(expected(node))
            case "fan_out":
                by_item = {str(expected(child)): child for child in content}
                return await fan_out(lambda item: run(by_item[item]), by_item, concurrency=2, retry=retry)
            case "branches":
                members = {str(expected(child)): partial(run, child) for child in content}
                return list((await branches(members, retry=retry)).values())
        return await leaves[kind](content)

    return lambda: run(world.plan)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("agent", [plain_agent, async_agent])
def test_random_agent_completes_with_no_write_twice_and_no_finished_step_again(rig, monkeypatch, agent, seed):
    monkeypatch.setattr("runner.execution.divergence.SIBLING_WAIT_SECONDS", 20)
    world = World(rig, seed)
    run_id, finished = rig.enqueue(agent(world), retry=Retry(attempts=100)), set()

    for _ in range(100):
        world.calls.clear()
        run = rig.attempt(run_id)
        assert not finished.intersection(world.calls)
        assert max(world.effects.values(), default=0) <= 1
        if run.status in ("completed", "dead"):
            break
        finished = {one.arguments["label"] for one in run.steps if one.state == "completed"}
        for request in run.waiting:
            if request.kind == "approval":
                rig.client.approve(run_id, request.id)
            elif request.kind == "question":
                rig.client.answer(run_id, request.id, request.question)
        rig.advance(400)

    assert (run.status, run.result) == ("completed", expected(world.plan)), run.failure
