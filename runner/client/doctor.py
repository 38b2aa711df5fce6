"""Checks that the store keeps what it acknowledges, on which every promise rests, and that runs are being served."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from persistence.errors import StoreRefused
from persistence.model.records import Record
from persistence.queries.watching import RECHECK_SECONDS
from persistence.redis.keys import FORMAT_VERSION, Layout
from persistence.redis.refusals import Refusal, remedy_for_wait
from persistence.redis.server_facts import ServerFacts
from persistence.shards import controls, listing
from persistence.shards.namespace import Namespace
from persistence.shards.overview import overview_of
from persistence.shards.shards import Shards
from persistence.store import Store
from runner.client.incomplete import describe_down

OLDEST_MAJOR_VERSION = 7
NEARLY_FULL = 0.85
_NOT_A_CLUSTER_URL = (
    "This server is part of a cluster, and Runner cannot follow its failovers or moved slots. Begin RUNNER_REDIS_URL "
    "with redis+cluster://. A namespace that was created without that has one shard, unless RUNNER_SHARDS was set."
)

Level = Literal["ok", "unknown", "warning"]
Result = tuple[Level, str]


@dataclass(frozen=True)
class Finding(Record):
    check: str
    level: Level
    message: str


def examine(namespace: Namespace, *, durable_service: bool = False) -> list[Finding]:
    layout, refusal = None, None
    try:
        layout = namespace.layout(create=False)
    except StoreRefused as error:
        refusal = str(error)
    shards = namespace.shards((layout or namespace.new_layout).shards)
    findings = check_servers(shards, durable_service=durable_service)
    findings.append(Finding("format", *(("warning", refusal) if refusal else _format(shards, layout))))
    if any(finding.level == "warning" for finding in findings if finding.check in ("version", "format")):
        return findings  # nothing more can be read
    findings += (Finding("shards", "warning", _uneven(*one)) for one in controls.uneven_copies(shards.answering()))
    findings += (Finding("encryption", *result) for result in _encryption(shards.answering()))
    return [*findings, *(Finding("queues", *result) for result in _queues(shards.answering()))]


def check_servers(shards: Shards, *, durable_service: bool = False) -> list[Finding]:
    """Check each primary that has a shard. A finding that all of them share is given once.

    `durable_service` is the user's word that a managed service stores each write before it answers, in a log of its
    own that no command shows.
    """
    up = shards.answering()
    servers = {store: ServerFacts.ask_or_refusal(store.connection) for store in up.one_for_each_server()}
    names = defaultdict[Finding, list[str]](list)
    for store, server in servers.items():
        for finding in _check_server(store, server, durable_service):
            names[finding].append(store.connection.server_name())
    checks = list(dict.fromkeys(finding.check for finding in names))
    findings = [
        finding if len(of) == len(servers) else replace(finding, message=f"{', '.join(of)}: {finding.message}")
        for finding, of in sorted(names.items(), key=lambda item: checks.index(item[0].check))
    ]
    # After the servers, so that a wrong password is not blamed on the channel.
    findings.append(Finding("channel", *_channel(up)))
    known = [server for server in servers.values() if isinstance(server, ServerFacts)]
    if shards.total > 1 or shards.first.connection.in_cluster:
        findings += (Finding("shards", *result) for result in _shards(up, known))
    if not shards.first.connection.in_cluster and any(server.in_cluster for server in known):
        findings.append(Finding("shards", "warning", _NOT_A_CLUSTER_URL))
    return findings


def _check_server(store: Store, server: ServerFacts | Refusal, durable_service: bool) -> list[Finding]:
    if isinstance(server, Refusal):
        findings = [Finding("server", "unknown", _without_info(server))]
        if store.fence_replicas and (refusal := store.connection.refusal_of_wait()):
            findings.append(Finding("replication", "warning", _without_wait(store, refusal)))
        return findings
    return [
        Finding("version", *_version(server)),
        Finding("persistence", *_persistence(server, durable_service)),
        Finding("eviction", *_eviction(server)),
        Finding("memory", *_memory(server)),
        Finding("replication", *_replication(server, store, durable_service)),
    ]


def _without_info(refusal: Refusal) -> str:
    if refusal.cause == "acl":
        return "This Redis user may not run INFO, so the server is unchecked. Add +info to its ACL rules."
    return f"Redis refuses INFO ({refusal.said}), so it is unchecked. Compare its settings with docs/redis.md."


def _without_wait(store: Store, refusal: Refusal) -> str:
    stopped = "no run is accepted and no once step can start" if store.arrival_replicas else "no once step can start"
    return (
        f"Redis refuses WAIT ({refusal.said}), so with RUNNER_FENCE_REPLICAS={store.fence_replicas} {stopped}. "
        f"{remedy_for_wait(refusal)}"
    )


def _where_to_set(server: ServerFacts) -> str:
    """Words to follow a setting's name and value, for a server on which CONFIG SET will not do."""
    has_no_config = server.config_refusal and server.config_refusal.cause != "acl"
    return " in the service's parameters or the server's configuration file" if has_no_config else ""


def _how_to_read(server: ServerFacts) -> str:
    # Runner's own user is not told to get CONFIG GET, which also reads the server's passwords.
    if server.config_refusal and server.config_refusal.cause == "acl":
        return "To check it, run the doctor once as a Redis user who may run CONFIG GET."
    return "Look it up in the service's parameters or the server's configuration file."


def _shards(shards: Shards, servers: Sequence[ServerFacts]) -> Iterator[Result]:
    if shards.down:
        # Shards on one server fail alike, but for the number in their address.
        connections = [shards[number].connection for number in reversed(shards.down)]
        causes = {one.last_fault.replace(one.address, ""): one.last_fault for one in connections}
        down = f"{describe_down(shards.down, shards.total)}. Their runs wait until they are back."
        yield "warning", " ".join([down, *causes.values()])
    if shards.total > 1 and any(server.needs_all_slots for server in servers):
        yield (
            "warning",
            (
                "The cluster stops every shard while one has no primary. Set cluster-require-full-coverage no, as in "
                "deploy/redis-cluster.conf."
            ),
        )
    unread = [server for server in servers if server.needs_all_slots is None]
    if unread and shards.total > 1 and shards.first.connection.in_cluster:
        yield "unknown", f"cluster-require-full-coverage cannot be read. It should be no. {_how_to_read(unread[0])}"
    counts = Counter(store.connection.server_name() for store in shards)
    spread = ", ".join(f"{count} on {name}" for name, count in sorted(counts.items()))
    yield "ok", f"Shards: {spread}."


def _uneven(control: str, kind: str, name: str) -> str:
    return (
        f"The shards differ about the {control} of the {kind} {name}, as after a change while one was down. "
        f"Set or remove that {control} again."
    )


def _version(server: ServerFacts) -> Result:
    if int(server.version.partition(".")[0]) < OLDEST_MAJOR_VERSION:
        return "warning", f"{server.product} {server.version} is too old. Runner needs {OLDEST_MAJOR_VERSION} or later."
    return "ok", f"{server.product} {server.version}."


def _persistence(server: ServerFacts, durable_service: bool) -> Result:
    if server.disk_failing:
        return "warning", "Redis's last write to its disk failed. Look at its log, and at the free space."
    if not server.append_only and durable_service:
        return "unknown", (
            "Redis keeps no append-only file. RUNNER_DURABLE_SERVICE says that the service stores each write before "
            "it answers, which the doctor cannot check."
        )
    if not server.append_only:
        remedy = "Set appendonly yes and appendfsync always."
        if server.config_refusal:  # which a managed service may do by an ACL too
            remedy += (
                " If a managed service has no such settings, choose one that stores each write before it answers, and "
                "then set RUNNER_DURABLE_SERVICE=true. docs/redis.md compares some."
            )
        return "warning", f"Redis keeps no append-only file: a restart loses runs, and can repeat a write. {remedy}"
    if server.fsync is None:
        return "unknown", (
            f"The append-only file is on, but appendfsync cannot be read. It should be always. {_how_to_read(server)}"
        )
    if server.fsync != "always":
        return "warning", (
            f"Redis has appendfsync {server.fsync}: a crash of its machine loses the latest changes, and can repeat "
            "a write. Set appendfsync always."
        )
    if server.skips_fsync_in_rewrite:
        return "warning", (
            "Redis does not sync while it rewrites its files: a crash of its machine then can repeat a write. "
            "Set no-appendfsync-on-rewrite no."
        )
    return "ok", "Every change is on disk before it is acknowledged."


def _eviction(server: ServerFacts) -> Result:
    if server.eviction is None:
        return "unknown", "Redis does not report its maxmemory-policy. See in its settings that it is no allkeys- one."
    # No key of a run has a time to live, so the volatile policies leave them alone.
    if server.eviction.startswith("allkeys"):
        return "warning", (
            f"Redis has maxmemory-policy {server.eviction}: when full, it deletes runs and fences. "
            f"Set noeviction{_where_to_set(server)}."
        )
    return "ok", f"With maxmemory-policy {server.eviction}, no run is evicted."


def _memory(server: ServerFacts) -> Result:
    used = f"Redis uses {server.used_bytes / 2**20:,.0f} MiB"
    if not server.max_bytes:
        return "ok", f"{used}, and has no maxmemory."
    used += f" of {server.max_bytes / 2**20:,.0f} MiB."
    if server.used_bytes >= NEARLY_FULL * server.max_bytes:
        grow = "Raise maxmemory (on a managed service, the node size)" if server.config_refusal else "Raise maxmemory"
        return "warning", (
            f"{used} When full, it refuses new runs. {grow}, shorten RUNNER_RETENTION or purge dead letters."
        )
    return "ok", used


def _replication(server: ServerFacts, store: Store, durable_service: bool) -> Result:
    fence_replicas, behind_sentinel = store.fence_replicas, store.connection.behind_sentinel
    if not server.primary:
        return "warning", "This server is a replica. Point RUNNER_REDIS_URL at the primary, or at its Sentinels."
    counts = f"Replicas: {server.replicas}. RUNNER_FENCE_REPLICAS: {fence_replicas}."
    # With an append-only file it is an ordinary Redis, whose replicas lag whatever the setting says.
    has_own_log = durable_service and not server.append_only
    faults = [*_fence_faults(server, store, has_own_log), *_write_faults(server, behind_sentinel)]
    if faults:
        return "warning", " ".join([counts, *faults])
    if fence_replicas < server.replicas:
        return "unknown", f"{counts} RUNNER_DURABLE_SERVICE says that a failover loses no write."
    if not behind_sentinel:
        return "ok", counts if server.replicas else "There are no replicas, and so no failover."
    return "ok", (
        f"{counts} The primary has min-replicas-to-write. Before a planned failover, stop its writes as "
        "docs/redis.md shows, or the latest runs can be lost."
    )


def _fence_faults(server: ServerFacts, store: Store, has_own_log: bool) -> Iterator[str]:
    wanted = store.fence_replicas
    refusal = store.connection.refusal_of_wait() if wanted or server.replicas else None
    if refusal and wanted:
        yield _without_wait(store, refusal)
    elif wanted > server.replicas:
        stopped = "No run is accepted and no" if store.arrival_replicas else "No"
        yield f"{stopped} once step can start until enough replicas are back, or RUNNER_FENCE_REPLICAS is lowered."
    elif wanted < server.replicas and not has_own_log:
        yield "A failover to a replica that a fence has not reached can repeat a write."
        if not refusal:
            yield f"Set RUNNER_FENCE_REPLICAS={server.replicas}."
        elif refusal.cause == "acl":
            yield f"Add +wait to this user's ACL rules, and set RUNNER_FENCE_REPLICAS={server.replicas}."
        else:
            yield (
                "Redis refuses WAIT, so leave RUNNER_FENCE_REPLICAS at 0. To be safe, use a server that has WAIT, or a "
                "service that stores each write before it answers. docs/redis.md compares some."
            )


def _write_faults(server: ServerFacts, behind_sentinel: bool) -> Iterator[str]:
    if server.current_replicas is not None:
        if server.current_replicas < (server.min_replicas or 1):
            yield "Redis takes no writes: fewer replicas are up to date than min-replicas-to-write asks for."
            yield "Bring a replica back."
    elif behind_sentinel:
        yield (
            "min-replicas-to-write is off, so a replaced primary goes on acknowledging runs that are then lost. On "
            "every server, set min-replicas-to-write 1 and min-replicas-max-lag 10, as in deploy/redis-replicated.conf."
        )


def _channel(shards: Shards) -> Result:
    # A new Redis user may use no pub/sub channel by default, and a script that may not publish stops halfway.
    stores, keys = list(shards)[:2], shards.first.keys
    wakeups, runs = keys.wakeup_channel, keys.run_channel
    of_others = f" &{wakeups.partition('}')[0]}/*" if shards.total > 1 else ""
    of_wakeups = _first_refusal(store.connection.refusal_of_channel(store.keys.wakeup_channel) for store in stores)
    of_runs = _first_refusal(store.connection.refusal_of_channel(f"{store.keys.run_channel}any") for store in stores)
    if of_wakeups and of_wakeups.cause == "full":
        return "warning", (
            "Redis is full, and takes no new subscription. Workers and clients that have none poll until it has room. "
            "Give it more memory, shorten RUNNER_RETENTION or purge dead letters."
        )
    if of_wakeups and of_wakeups.cause == "server":
        return "warning", f"Redis refuses subscriptions ({of_wakeups.said}). Workers need a server that has pub/sub."
    if of_wakeups and "subscribe' command" in of_wakeups.said:
        return "warning", "This Redis user may not subscribe. Add +@pubsub to its ACL rules."
    if of_wakeups:
        return "warning", (
            f"This Redis user may not use Runner's channels. Add &{wakeups} &{runs}*{of_others} to its ACL rules."
        )
    if of_runs and of_runs.cause == "acl":
        return "ok", (  # the first release's ACL lacks these channels, and no promise rests on them
            "This Redis user may not use the channels of runs. Its clients poll, and other users' clients hear of its "
            f"changes up to {RECHECK_SECONDS:.0f} s late. Add &{runs}*{of_others} to its ACL rules."
        )
    return "ok", "This Redis user may use Runner's channels."


def _first_refusal(answers: Iterator[Refusal | None]) -> Refusal | None:
    """Prefer a refusal by an ACL, which will still be there when a full server has room again."""
    return min(filter(None, answers), key=lambda refusal: refusal.cause != "acl", default=None)


def _format(shards: Shards, layout: Layout | None) -> Result:
    if layout is None:
        return "ok", f"Nothing is stored in this namespace yet. It will have format {FORMAT_VERSION}."
    if (found := layout.format) < FORMAT_VERSION:
        return "ok", (
            f"The store has format {found}. Once no worker of the earlier release is live, a worker of this one "
            f"or runner upgrade gives it format {FORMAT_VERSION}."
        )
    if shards.total == 1 and shards.first.migration.under_way():
        return "ok", f"The store has format {found}, and its migration has not ended. To end it: runner upgrade"
    return "ok", f"The store has format {found}, which is this Runner's."


def _encryption(shards: Shards) -> Iterator[Result]:
    if ids := shards.first.scripts.keyring.ids:
        yield "ok", f"Data is encrypted with the key {ids[0]}. The keys that are there: {', '.join(ids)}."
    for queue, needed, runs in listing.locked_runs(shards):
        yield (
            "warning",
            (
                f"Queue {queue} has {runs:,} ready that a worker has left for lack of a key. They need: {needed}. "
                "Give every worker the same RUNNER_ENCRYPTION_KEYS."
            ),
        )


def _queues(shards: Shards) -> Iterator[Result]:
    unserved = [queue for queue in overview_of(shards).queues if queue.ready and not (queue.workers or queue.paused)]
    for queue in unserved:
        remedy = f"Start one: runner worker APP --queue {queue.name}"
        yield "warning", f"Queue {queue.name} has {queue.ready:,} ready and no worker. {remedy}"
    if not unserved:
        yield "ok", "Every queue with ready runs has a worker."
