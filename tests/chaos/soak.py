"""One soak: play the rounds, let the runs settle, resolve the doubts as an operator would, and check every run."""

import json
import secrets
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress

from persistence.model.encryption import Keyring
from persistence.persister import patiently
from persistence.shards.namespace import Namespace
from runner import Client, Settings, StoreUnavailable
from runner.client.enqueueing import BATCH_RUNS
from tests.chaos.approving import Approver
from tests.chaos.checker import Case
from tests.chaos.conversing import Users
from tests.chaos.faults import Faults
from tests.chaos.findings import Findings
from tests.chaos.fleet import Fleet
from tests.chaos.light import glances, is_undisturbed
from tests.chaos.meter_checker import Metering
from tests.chaos.operating import STALL_SECONDS, Operator
from tests.chaos.plan import LEASE_SECONDS, LIGHT, SERVICE
from tests.chaos.rekeying import LAST_ROUND, KeyChange
from tests.chaos.store_checker import Remains, Ticks
from tests.chaos.stores import NAMESPACE, dump_of
from tests.chaos.surveying import Surveys
from tests.chaos.world import World
from tests.persistence.flow_model import flow_keys
from tests.rigs.servers import eventually

SHORTEST_BACKLOG = 300  # of queued runs, that the next round waits for


class Soak(ExitStack):
    def __init__(self, store, folder, source, *, encrypt=False):
        """`source` is the tree whose code the daemons run. The ledger and their log are left in `folder`."""
        super().__init__()
        self._store, self._folder, self._source = store, folder, source
        self._keys = KeyChange() if encrypt else None
        self._world, self._findings = World(folder), Findings()
        self._accepted, self._light = {}, []

    def run(self, rounds, on_round=lambda number: None):
        with self:
            self._start()
            for number, round in enumerate(rounds, 1):
                self._play(round, is_first=number == 1)
                if self._keys and number == min(LAST_ROUND, len(rounds)):
                    self._keys.finish(self._client)
                on_round(number)
            self._check(calm_since=self._wind_up())
        self._findings.seen.update(self._store.seen())
        return self._findings

    def _start(self):
        store, keys, enter = self._store, self._keys, self.enter_context
        settings = {"namespace": NAMESPACE, "shards": store.shards, "fence_replicas": store.fence_replicas}
        settings |= {"encryption_keys": f"{keys.new},{keys.old}"} if keys else {}

        def connect(url, **own):
            return enter(Client(Settings(redis_url=url, **(settings | own), _env_file=None)))

        self._caller = self._first_caller = connect(store.url)
        self._client = connect(store.direct_url)
        if keys:
            self._first_caller = connect(store.url, encryption_keys=f"{keys.old},{keys.new}")
            self._new_key_reader = connect(store.direct_url, encryption_keys=keys.new)
        keyring = Keyring(settings.get("encryption_keys"))
        namespace = enter(closing(Namespace(store.direct_url, NAMESPACE, keyring=keyring)))
        self._shards = namespace.shards(store.shards)
        self._operator = Operator(self._client, self._shards, self._accepted)
        self._operator.set_limits()
        clock = {"cron": "* * * * * *", "overlap": "allow", "tenant": "timekeeper", "priority": 1}
        self._first_caller.schedule("clock", "tick", **clock)
        self._fleet = enter(closing(Fleet(self._folder, settings | {"redis_url": store.url}, self._source)))
        self._faults = Faults(self._world, self._fleet, store, self._operator)
        self._users = enter(closing(Users(self._caller, self._client)))
        self._surveys = Surveys(self._users, self._client)
        self._approver = enter(closing(Approver(self._caller)))

    def _play(self, round, *, is_first):
        self._surveys.start_more()
        # The bait is enqueued with a key, since a second one would stay held.
        tags = {"secret": secrets.token_hex(8)}
        bait = self._users.enqueue("order", round.bait.input, tags=tags, **(round.bait.options | {"priority": 1}))
        self._accepted[bait] = round.bait
        talker = self._users.start_held_talk(round)
        holders = [_await_hold(self._world, self._fleet, self._client, run_id) for run_id in (bait, talker)]
        # Or the faults would be over long before the runs.
        _settle(self._client, self._fleet.restart_the_ended, ("queued",), most=max(SHORTEST_BACKLOG, 2 * round.light))
        self._users.start_crowd(round)
        caller, alike = self._first_caller if is_first else self._caller, defaultdict(list)
        for order in round.crowd:
            alike[str(order.options)].append(order)
        for orders in alike.values():
            self._accepted.update(zip(_enqueue(caller, "order", orders), orders, strict=True))
        for start in range(0, round.light, BATCH_RUNS):
            self._light += _enqueue(caller, "light", [LIGHT] * min(BATCH_RUNS, round.light - start))
        if self._keys and is_first:
            self._keys.begin(self._client, [*self._accepted, *self._light])
        self._faults.strike(round, *holders)

    def _wind_up(self):
        """Returns when the last fault ended."""
        self._faults.wait_out()
        calm_since = time.time()
        self._findings.seen["cancels lost with a primary"] = self._users.repeat_lost_cancels(self._faults.losses_of)

        def has_ticked():
            self._fleet.restart_the_ended()
            latest = self._client.list(agent="tick", limit=1)
            return latest and self._client.get(latest[0].id).scheduled_at.timestamp() >= calm_since

        with suppress(AssertionError):  # the checker reports that
            eventually(has_ticked, STALL_SECONDS)
        self._client.unschedule("clock")
        _settle(self._client, self._tend)
        self._operator.resolve_doubts(self._world)
        _settle(self._client, self._tend)
        return calm_since

    def _tend(self):
        self._fleet.restart_the_ended()
        self._operator.redrive_crash_loops()

    def _check(self, calm_since):
        self._approver.close()
        findings, faults, operator, client = self._findings, self._faults, self._operator, self._client
        for shard in self._shards:
            patiently(shard.queries.count, STALL_SECONDS)  # it may have moved since it was last asked
        findings.add_leftovers(_await_holds(self._shards))
        deeds, cases = self._world.deeds(), {}
        findings.add_ends(self._fleet.ended_unasked, served={deed.daemon for own in deeds.values() for deed in own})
        disturbed = [id for id, glance in glances(self._shards, self._light) if not is_undisturbed(glance, deeds[id])]
        for run_id, order in (self._accepted | dict.fromkeys(disturbed, LIGHT)).items():
            facts = deeds[run_id], faults.blows, order.flow, run_id in operator.cancelled, faults.losses_of(run_id)
            facts += self._approver.decisions.get(run_id, ()), operator.undo_orders.get(run_id)
            cases[run_id] = Case(order.input["kind"], *operator.stored(run_id), *facts)
            findings.add(run_id, cases[run_id])
        findings.add_undisturbed(len(self._light) - len(disturbed))
        findings.add_flow(cases, operator.pauses)
        findings.breaches["errors that the approver got"] += self._approver.errors
        surveys = self._surveys.runs()
        calls = [deed for run in surveys for deed in deeds[run.id]]
        findings.add_metering(Metering(surveys, calls, faults.outages, faults.blows))
        talks, families = self._users.cases(faults)
        findings.add_conversations(talks, families)
        findings.seen.update(_crossings(self._shards, cases, talks, families))
        findings.seen["runs purged"] = len(operator.purged)
        ticks = [client.get(run.id) for run in client.list(agent="tick", limit=None)]
        findings.add_ticks(Ticks(ticks, [deed for own in deeds.values() for deed in own if deed.is_tick], calm_since))
        findings.add_remains(self._remains())
        findings.seen["runs stored under the old key"] = len(self._keys.runs) if self._keys else 0
        for run_id in findings.runs_at_fault:
            events = cases[run_id].events if run_id in cases else list(client.events(run_id))
            (self._folder / f"{run_id}.json").write_text(json.dumps({"events": events, "deeds": deeds[run_id]}))
        struck = faults.blows + faults.losses + faults.outages
        (self._folder / "blows.txt").write_text("".join(f"{fault}\n" for fault in struck))

    def _remains(self):
        erased = {run_id: run.tags["secret"] for run_id, (run, *_) in self._operator.erased.items()}
        servers = self._store.primaries()
        return Remains(
            dumps=[dump_of(server) for server in servers],
            keys=[key for server in servers for run_id in erased for key in server.client.keys(f"*{run_id}*")],
            events=[event for event in (self._client.events() if erased else ()) if event.get("run") in erased],
            erased=erased,
            is_encrypted=bool(self._keys),
            old_key_id=self._keys and self._keys.old_id,
            rekey_problems=list(self._keys.problems(self._new_key_reader)) if self._keys else (),
        )


def _enqueue(caller, agent, orders):
    """The orders must have the same options."""
    while True:
        with suppress(StoreUnavailable):  # nothing was promised, so these count as new runs
            return caller.enqueue_many(agent, [order.input for order in orders], **orders[0].options)


def _await_hold(world, fleet, client, bait):
    try:
        return eventually(lambda: fleet.restart_the_ended() or world.holder(bait), STALL_SECONDS)
    except AssertionError:
        raise TimeoutError(f"The daemons have stalled: run {bait} is still {client.get(bait).status}.") from None


def _settle(client, meanwhile, statuses=("queued", "running", "waiting"), most=0):
    """Wait until so few runs have these statuses, or none has ended for a long time. The checker reports those."""
    fewest, since = float("inf"), time.monotonic()
    while time.monotonic() - since < STALL_SECONDS:
        meanwhile()
        overview = client.status()
        left = float("inf") if overview.shards_down else sum(overview.runs[status] for status in statuses)
        if left <= most:
            return
        if left < fewest:
            fewest, since = left, time.monotonic()
        time.sleep(0.1)


def _await_holds(shards):
    """A dead worker's permits, and the holds of its cancelled runs, take a lease to lapse. Returns what is left."""

    def left():
        return [key for shard in shards for key in flow_keys(shard) + _unrelayed(shard)]

    with suppress(AssertionError):
        eventually(lambda: not left(), 5 * LEASE_SECONDS)
    return left()


def _unrelayed(shard):
    return [shard.keys.remote_calls_due] if shard.connection.client.exists(shard.keys.remote_calls_due) else []


def _crossings(shards, cases, talks, families):
    """How much went from one shard to another."""
    of_run, home = shards.of_run, shards.of_name(SERVICE)
    children = [child for talk in talks for child in talk.children] + [
        run for one in families for run in one.descendants
    ]
    return {
        "children in another shard": sum(of_run(child.id) is not of_run(child.parent) for child in children),
        "sends to another shard": sum(
            len(talk.children) for talk in talks if of_run(talk.run.id) is not of_run(talk.listener.id)
        ),
        "limited calls from another shard": sum(
            len(case.did("call")) for run_id, case in cases.items() if of_run(run_id) is not home
        ),
    }
