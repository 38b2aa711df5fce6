"""What `runner enqueue` does, once its command line is parsed. It imports neither Typer nor pydantic."""

from contextlib import suppress
from json import loads

from persistence.errors import InvalidInput, StoreUnavailable
from persistence.model.records import Run
from runner.cli import inputs
from runner.cli.output import Exit, print_json, say
from runner.cli.pairs import run_options
from runner.cli.quick_settings import quick_client
from runner.client.client import Client
from runner.client.incomplete import on_incomplete
from runner.display.descriptions import as_json, count
from runner.display.flow import pauses_of, unpause_command


def submit(
    agent: str,
    words: list[str] | None = None,
    *,
    source: str | None = None,
    key: str | None = None,
    delay: str | None = None,
    queue: str = "default",
    at: str | None = None,
    tenant: str | None = None,
    priority: str | None = None,
    concurrency_key: str | None = None,
    budget: list[str] | None = None,
    tag: list[str] | None = None,
    wait: bool = False,
    json: bool = False,
) -> Exit:
    if source is not None and words:
        raise InvalidInput("Give the input on the command line or with --from, not both.")
    options = run_options(tenant, priority, concurrency_key, budget, tag)
    options.update(delay=delay, at=at, queue=queue)
    texts = [inputs.from_arguments(words or [])] if source is None else inputs.from_file(source)
    if not texts:
        say(f"{source} holds no input, so nothing was enqueued.")
        return Exit.DONE
    if key is not None and len(texts) > 1:
        raise InvalidInput(f"--key names one run, and {source} holds {len(texts)}.")

    with quick_client() as client:
        if len(texts) == 1:
            run_ids = [client.enqueue(agent, loads(texts[0]), key=key, **options)]
        else:
            run_ids = client.enqueue_many(agent, map(loads, texts), **options)
        if not json:
            print("\n".join(run_ids), flush=True)
        with suppress(StoreUnavailable):  # the runs are stored, and an error now would say that they are not
            _advise(client, agent, queue, tenant, len(run_ids))

        if wait:
            return _wait_for(client, run_ids, json=json)
        if json:
            print_json(map(client.get, run_ids))
    return Exit.DONE


def _wait_for(client: Client, run_ids: list[str], *, json: bool) -> Exit:
    codes = set()
    for run in map(client.wait, run_ids):
        if json:
            print_json([run])
        codes.add(_report(run))
    return Exit.REFUSED if Exit.REFUSED in codes else max(codes)


def _advise(client: Client, agent: str, queue: str, tenant: str | None, runs: int) -> None:
    if not client.settings.redis_url:
        say(f"Enqueued {count(runs, 'run')} in the embedded store in {client.settings.data_dir}.")
    with on_incomplete(lambda _: None):  # the runs are stored, so a shard that is down must not fail the command
        overview = client.status()
    for pause in pauses_of(overview.pauses, queue, agent, tenant):
        say(f"The {pause.kind} {pause.name} is paused. To go on: {unpause_command(pause.kind, pause.name)}")
    if not any(agent in worker.agents and queue in worker.queues for worker in overview.workers):
        flag = "" if queue == "default" else f" --queue {queue}"
        say(f"No live worker serves the agent {agent} yet. Start one: runner worker APP{flag}")


def _report(run: Run) -> Exit:
    if run.status == "completed":
        say(f"{run.id} completed: {as_json(run.result)}")
        return Exit.DONE
    if run.status == "waiting":
        say(f"{run.id} is waiting. See: runner show {run.id}")
        return Exit.WAITING
    cause = f" ({run.reason}): {run.failure.type}: {run.failure.message}" if run.failure and run.reason else ""
    say(f"{run.id} is {run.status}{cause}")
    return Exit.REFUSED
