"""Replays a run once more, storing nothing and making no step, to see whether it takes the same path."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import time_machine

from persistence.model.entries import Claim, Entry
from persistence.model.records import Run
from persistence.model.waits import asked_field
from persistence.shards.shards import Shards
from persistence.store import Store
from recovery.classify.causes import describe
from runner.execution.agent import Agent
from runner.execution.divergence import changed_arguments, explain_change
from runner.execution.dry_replay import DryAttempt, replay_dry
from runner.execution.journal import place_of
from runner.execution.signals import Abandoned, Failing, Stop
from runner.execution.values.codec import Warn

# Every field of the time differs after this, so a prompt that has only today's date is caught too.
LATER = timedelta(days=400, hours=1, minutes=1, seconds=1)


class ReplayChanged(AssertionError):
    """After a crash or a wait, this run would pay for a step again, or be dead-lettered as `replay_diverged`."""


class _Replay(DryAttempt):
    """A dry replay that ends at the first new call. Unlike `runner check`, it replays undos too."""

    def hold(self, started: Entry) -> Stop:
        super().hold(started)
        return self.halt(Abandoned("a replay makes no step"))

    def undo_for(self, undo: Callable[..., Any]) -> Callable[..., Any]:
        return undo


def check_replay(agents: Mapping[str, Agent], shards: Shards, claim: Claim, run: Run, on_warning: Warn) -> None:
    """`claim` is that of the attempt which left `run` completed or waiting."""
    store = shards.of_run(run.id)
    agent, stored = agents[run.agent], store.queries.journal(run.id)
    entries, attempt = stored.entries.copy(), _Replay(shards, claim, stored)
    with time_machine.travel((datetime.now(UTC) + LATER).timestamp()):
        ending = replay_dry(replace(agent, strict=False), attempt)  # a changed argument says more than a warning

    # Beside a wait there may be steps that have simply not had their turn.
    unknown = [one for one in attempt.held if run.status == "completed" or attempt.journal.take_displaced_read(one)]
    unknown += (wait for wait_id, wait in attempt.waits.items() if asked_field(wait_id) not in entries)
    if unknown:
        entries = _open_waits(store, run) | entries
        raise ReplayChanged(f"{_explain(unknown[0], entries)}\n{_ADVICE}")
    error = attempt.stop.error if isinstance(attempt.stop, Failing) else ending
    # A step may have failed beside a wait. The first pass had that error too, and only suspended before it counted.
    pending = run.status == "waiting" and isinstance(error, Exception) and attempt.errors.field_behind(error)
    cut_short = attempt.stop or attempt.waits or pending
    if isinstance(error, Exception) and (isinstance(attempt.stop, Failing) or not cut_short):
        cause = describe(error)
        raise ReplayChanged(f"On replay, the run failed with {cause.type}: {cause.message}\n{_ADVICE}") from error
    if attempt.warnings and agent.strict:
        raise ReplayChanged(f"On replay, this strict app would stop the run as replay_diverged: {attempt.warnings[0]}")
    for warning in attempt.warnings:
        on_warning(warning)


_ADVICE = "Get whatever varies from a step, or from current_run().now() or .uuid()."


def _open_waits(store: Store, run: Run) -> dict[str, Entry]:
    """The entries of the run's open waits, whose arguments are not in the journal."""
    return {one.id: wait for one in run.waiting if (wait := store.queries.open_request(run.id, one.id))}


def _explain(new: Entry, entries: Mapping[str, Entry]) -> str:
    namesakes = [old for old in entries.values() if old.name == new.name and place_of(old) == place_of(new)]
    changed = [old for old in namesakes if old.digest != new.digest]
    if not changed:
        return f"On replay, the agent made a call of {new.name} that it had not made before."
    nearest = min(changed, key=lambda old: len(changed_arguments(old.arguments, new.arguments)))
    return f"On replay, the arguments of {new.name} changed: {explain_change(nearest.arguments, new.arguments)}."
