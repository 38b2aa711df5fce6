"""`runner show`, `list`, `events`, `status` and `cancel`."""

from typing import Annotated, cast

from typer import Option

from persistence.model.records import STATUSES, Status
from persistence.queries.finding import EVERY_RUN
from runner.cli import options
from runner.cli.output import print_json, say, tell
from runner.cli.pairs import tags_from
from runner.cli.times import window
from runner.client.client import Client
from runner.client.filters import wanted_runs
from runner.client.incomplete import on_incomplete
from runner.display import descriptions


def show(
    run: options.RunId,
    generation: Annotated[
        int | None, Option(metavar="N", min=0, help="Its input and steps after starting over N times.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Show a run's steps and outcome, and what to do next."""
    with Client() as client:
        run_id, whole = client._whole_id(run), True
        if json or generation is not None:
            found, history = client.get(run_id, generation=generation), list(client.events(run_id))
        else:
            found, _, history, whole, _ = client._excerpt(run_id)
        if json:
            return print_json([found.to_dict() | {"warnings": descriptions.replay_warnings(history)}])
        from runner.cli.story import print_story

        with on_incomplete(lambda _: None):  # the run's own shard has all pauses that hold it
            pauses = client.status().pauses if found.held_by == "paused" else []
        return print_story(found, history, pauses, client._doubt_facts(found), whole=whole)


def list_runs(
    status: Annotated[str | None, Option(metavar="S", help=f"Only: {', '.join(STATUSES)}.")] = None,
    agent: options.Agent = None,
    tenant: options.OfTenant = None,
    tag: options.Tagged = None,
    queue: Annotated[str | None, Option(metavar="Q", help="Only runs of this queue.")] = None,
    parent: Annotated[str | None, Option(metavar="RUN", help="Only children of this run.")] = None,
    key: Annotated[str | None, Option(metavar="K", help="Only runs enqueued with this key.")] = None,
    since: Annotated[str | None, Option(metavar="WHEN", help="Only runs created since: 2h, or an ISO time.")] = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="Only runs created up to then.")] = None,
    before: Annotated[str | None, Option(metavar="RUN", help="The page that follows this run.")] = None,
    limit: Annotated[int, Option(metavar="N", min=1, help="At most this many.")] = 50,
    json: options.Json = False,
) -> None:
    """List runs, newest first."""
    start, end = window(since, until)
    with Client() as client:
        parent, before = client._completed_id(parent), client._completed_id(before)
        wanted = wanted_runs(
            agent=agent, tenant=tenant, tags=tags_from(tag), queue=queue, parent=parent, key=key, since=start, until=end
        )
        runs, next_page = client._runs(cast(Status | None, status), wanted, before, limit)
    if json:
        print_json(runs)
    else:
        from runner.cli.tables import print_runs

        print_runs(runs, filtered=bool(status or before or wanted != EVERY_RUN))
    if next_page:
        say(f"There are more than these {limit}. Raise --limit, or for the next page give: --before {next_page}")


def events(
    run: Annotated[str | None, Option("--run", metavar="RUN", help="Only this run's.")] = None,
    kind: Annotated[str | None, Option(metavar="K", help="Only this kind, such as failure_isolated.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Wait for more.")] = False,
    json: options.Json = False,
) -> None:
    """Print events, oldest first."""
    with Client() as client:
        found = client.events(None if run is None else client._whole_id(run), kind=kind, follow=follow)
        if json:
            return print_json(found)
        from runner.cli.tables import print_events

        return print_events(found)


def status(json: options.Json = False) -> None:
    """Count runs, and show the queues, tenants, limits, pauses and live workers."""
    with Client() as client:
        overview = client.status()
    if json:
        return print_json([overview])
    from runner.cli.tables import print_overview

    return print_overview(overview)


def cancel(
    run: options.RunId,
    undo: Annotated[
        bool, Option("--undo", help="Have a worker undo the run's open sagas first. This works on a dead run too.")
    ] = False,
    by: options.By = None,
    note: options.Note = None,
) -> None:
    """End a run at once. A step in flight finishes, and no further one starts."""
    with Client() as client:
        client.cancel(run_id := client._whole_id(run), undo=undo, by=by, note=note)
        if (found := client._summary(run_id)).status != "cancelled":
            tell(f"A worker will undo the open sagas of {run_id} and then cancel it.")
            say(f"To see how far it is: runner show {run_id}")
            return
        tell(f"Cancelled {run_id}.")
        for step in client._doubts(found):
            say(f"Step {step.name} may still apply. Until that is known, the run is listed with the dead letters.")
