"""`runner check`."""

import os
import sys
import threading
from collections import Counter
from contextlib import closing, redirect_stdout
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from persistence.errors import InvalidInput
from runner.cli import options
from runner.cli.output import Exit, print_json, say
from runner.display.descriptions import count
from runner.durations import to_seconds
from runner.names import check_queue

if TYPE_CHECKING:
    from runner.checking.findings import Checked, Group

RUNS_SHOWN = 10
HEADINGS = {
    "diverges": ("would diverge", "red"),
    "cannot_tell": ("cannot tell", "yellow"),
    "warns": ("would go on, with a warning or a cost", "yellow"),
    "already_dead": ("dead of this already", "dim"),
}


def check(
    app: Annotated[str, Argument(metavar="APP", help="The new code's app, as module[:name] or a .py path.")],
    agent: options.Agent = None,
    queue: Annotated[list[str] | None, Option(metavar="Q", help="Only runs of this queue; repeat it for more.")] = None,
    skip_dead: Annotated[bool, Option("--skip-dead", help="Leave out dead letters.")] = False,
    timeout: Annotated[str, Option(metavar="DURATION", help="The longest that one run's replay may take.")] = "30s",
    json: options.Json = False,
) -> Exit:
    """Replay every unfinished run against this code, calling no step and storing nothing. Exits 1 if any diverges."""
    from persistence.queries.unfinished import UnfinishedRuns
    from runner.checking.findings import grouped
    from runner.checking.survey import Survey
    from runner.client.connect import open_store
    from runner.execution.lifespans import Lifespans
    from runner.worker.loading import load_app

    queues, seconds = set(map(check_queue, queue or ())), to_seconds(timeout, "--timeout")
    if not seconds:
        raise InvalidInput("--timeout is 0, which leaves a replay no time.")
    with redirect_stdout(sys.stderr):  # what the app prints is no part of the report
        loaded = load_app(app)
        with closing(open_store(loaded.settings, create=False, only_reads=True)) as opened:
            namespace = opened.namespace
            if (layout := namespace.layout(create=False)) is None:
                say(f"Nothing is stored in the namespace {loaded.settings.namespace} at {namespace.address}.")
            shards = namespace.shards((layout or namespace.new_layout).shards)
            runs = (
                run
                for store in shards
                for run in UnfinishedRuns(store.connection, store.keys, store.scripts).listed()
                if agent in (None, run.agent) and (not queues or run.queue in queues)
                if not (skip_dead and run.status == "dead")
            )
            survey = Survey(loaded._agents, shards, seconds)
            lifespans = Lifespans(loaded._lifespans).start()
            try:
                results = list(survey.of(runs))
            finally:
                for failure in lifespans.stop():
                    say(str(failure))

    groups = grouped(results)
    code = Exit.REFUSED if any(group.verdict == "diverges" for group in groups) else Exit.DONE
    if survey.has_left_threads:
        # Python's exit would wait for the threads of asyncio.to_thread. This hook runs before that wait.
        threading._register_atexit(os._exit, code)  # type: ignore[attr-defined]
    if json:
        print_json(groups)
    else:
        _report(groups, results)
    return code


def _report(groups: "list[Group]", results: "list[Checked]") -> None:
    from runner.cli.screen import show, text

    for group in groups:
        heading, style = HEADINGS[group.verdict]
        show(text(heading.capitalize(), style), f": {count(group.count, 'run')} of {group.agent} ({group.cause})")
        show(group.message, indent=2)
        show(f"Remedy: {group.remedy}", indent=2)
        more = f" and {group.count - RUNS_SHOWN:,} more, which --json lists" if group.count > RUNS_SHOWN else ""
        show(f"Runs: {' '.join(group.runs[:RUNS_SHOWN])}{more}", indent=2)
        show()
    gravest = Counter(findings[0].verdict if findings else "" for _, _, findings in results)
    counts = (f"{words}: {gravest[verdict]:,}" for verdict, (words, _) in HEADINGS.items() if gravest[verdict])
    show("; ".join([f"Checked {count(len(results), 'run')}. No finding: {gravest['']:,}", *counts]) + ".")
