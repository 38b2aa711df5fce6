"""Prints one run for `runner show`: its input, steps and outcome, and what to do next."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from persistence.model.records import Event, Failure, Pause, Run, Step, to_iso
from runner.cli.requests import print_request
from runner.cli.screen import Cell, advise, show, state, table, text
from runner.client.triage import DoubtFacts
from runner.display import descriptions, doubts, flow
from runner.display.descriptions import advice_for, as_json, count
from runner.display.steps import with_failed_steps

T = TypeVar("T")

SHOWN_ROWS = 40
SHOWN_CHARACTERS = 1000


def print_story(run: Run, history: Sequence[Event], pauses: Sequence[Pause], facts: DoubtFacts, *, whole: bool) -> None:
    """`whole` is False if only the run's latest steps and events were read."""
    reason = (" (", state(why), ")") if (why := doubts.reason(run)) else ()
    show(text(run.id, "bold"), f"  {run.agent}  ", state(run.status), *reason)
    table(("", ""), ((text(name, "dim"), value) for name, value in _facts(run, whole)), indent=2, fold=True)
    if not whole:
        show(text("Only the end of this long run was read. --json has it all, and its usage.", "dim"), indent=2)

    if run.held_by:
        _heading(f"Held: {run.held_by}", "bold yellow")
        advise(*flow.hold(run, pauses))
    if undoing := descriptions.pending_undo(run, history):
        _heading("Undo requested", "bold blue")
        show(undoing, indent=2)
    if reports := doubts.late_reports(history):
        _heading("Warning: a write reported after it was resolved", "bold red")
        for report in _latest(reports):
            show(text(report, "red"), indent=2)
    _print_warnings(descriptions.replay_warnings(history))
    if steps := with_failed_steps(run, history):
        _heading("Steps")
        shown = _latest(steps) if whole else steps[-SHOWN_ROWS:]
        rows = ((_time(step.started_at), state(step.state), step.effect, _took(step), _call(step)) for step in shown)
        table(("", "", "", "", ""), rows, indent=2)
    _print_history([event for event in history if event.get("outcome") != "degraded"])
    _print_fallbacks(history)
    if run.failure:
        _print_failure(run.failure, run.traceback, "Cause" if run.status == "dead" else "Last failure")
    if run.unread:
        _heading("Unread messages")
        messages = (
            (text(one.topic, "bold"), descriptions.ago(one.sent_at), _clipped(as_json(one.value)))
            for one in _latest(run.unread)
        )
        table(("", "", ""), messages, indent=2)
    if run.waiting:
        _heading("Waiting for")
        for position, request in enumerate(_latest(run.waiting)):
            if position:
                show()
            print_request(request)
    _print_next(run, facts)


def _print_warnings(warnings: Sequence[Event]) -> None:
    if warnings:
        _heading("Warnings: a replay may differ from the first pass", "bold yellow")
    for warning in _latest(warnings):
        show(text(_clipped(descriptions.event_detail(warning)), "yellow"), indent=2)


def _print_history(history: Sequence[Event]) -> None:
    if history:
        _heading("History")
        rows = (
            (
                _time(event.at),
                f"#{event.attempt}",
                state(event.kind),
                descriptions.history_detail(event),
            )
            for event in _latest(history, "runner events --run")
        )
        table(("", "", "", ""), rows, indent=2, fold=True)


def _print_fallbacks(history: Sequence[Event]) -> None:
    if fallbacks := descriptions.fallbacks(history):
        _heading("Fell back", "bold yellow")
    for event, places in fallbacks:
        show(text(event.event_name, "yellow"), f" at {places}", indent=2)
        show(_clipped(descriptions.cause(event.caught_exception)), indent=4)


def _facts(run: Run, whole: bool) -> list[tuple[str, Cell]]:
    due_at = None if run.status == "waiting" else run.due_at  # each wait is printed with its own time
    moments = {"created": run.created_at, "due": due_at, "ended": run.finished_at}
    return [
        ("queue", run.queue),
        ("attempt", str(run.attempt)),
        *([("key", run.key)] if run.key else []),
        *flow.facts(run if whole else replace(run, budget={})),
        *([("budget", descriptions.usage(run.budget))] if run.budget and not whole else []),
        *((name, f"{descriptions.clock(at)} ({descriptions.ago(at)})") for name, at in moments.items() if at),
        *([("degraded", text(count(run.degraded, "fallback"), "yellow"))] if run.degraded else []),
        *([("undone", text(undone, "blue"))] if (undone := descriptions.undone(run)) else []),
        *([("usage", descriptions.usage(run.usage))] if run.usage else []),
        ("input", _clipped(as_json(run.input))),
        *([("result", _clipped(as_json(run.result)))] if run.status == "completed" else []),
    ]


def _print_failure(failure: Failure, traceback: str | None, title: str) -> None:
    _heading(title)
    show(text(descriptions.cause(failure), "red"), indent=2)
    if len(failure.chain) > 1:
        _heading("Chain, outermost first")
        for link in failure.chain:
            show(
                text(descriptions.cause(link), "dim" if link.carrier else ""),
                text(" (carrier)" if link.carrier else "", "dim"),
                indent=2,
            )
    if traceback:
        _heading("Traceback")
        for line in traceback.rstrip().split("\n"):
            show(text(line, "dim"), indent=2, wrap=False)


def _print_next(run: Run, facts: DoubtFacts) -> None:
    for step in run.in_doubt:
        _heading("In doubt", "bold magenta")
        show(f"{step.name}({descriptions.arguments(step.arguments)})", indent=2)
        show(f"step_key {step.step_key}, started {descriptions.clock(step.started_at)}", indent=2)
        if shape := doubts.result_shape(facts.schemas.get(step.step_key, {})):
            show(f"returns {shape}", indent=2)
        if facts.writer:
            show(text(doubts.still_writing(facts.writer), "yellow"), indent=2)
        elif run.status == "cancelled":
            show(
                "The run was cancelled in this step. If its worker lives, the step may yet finish and say so.", indent=2
            )
        resolve = f"runner dlq resolve {run.id}{f' --step {step.step_key[:12]}' if len(run.in_doubt) > 1 else ''}"
        advise(
            "Look in the outside system. If the write happened, give its result (text as '\"rf_1\"'):",
            f"{resolve} --applied JSON",
        )
        # --started-at ties the command to this try. Repeated later, it cannot resolve a newer try that has applied.
        again = f"{resolve} --not-applied --started-at {to_iso(step.started_at)}"
        if facts.writer:
            advise("If that worker hangs, and you are sure that the write cannot land:", f"{again} --force")
        else:
            advise("If it did not:" if run.status == "cancelled" else "If it did not, let it be made again:", again)
    if run.status == "dead" and not run.in_doubt:
        _heading("Next")
        redrive = f"runner dlq redrive {run.id}"
        advise(advice_for(doubts.reason(run)), redrive + flow.budget_flags(run))
        if run.reason == "replay_diverged":
            advise("Or, if the new write is wanted beside the old:", f"{redrive} --accept-divergence")
        if run.reason == "undo_failed":
            advise("Or, to skip an undo that the code no longer has:", f"{redrive} --accept-divergence")


def _heading(title: str, style: str = "bold") -> None:
    show()
    show(text(title, style))


def _latest(rows: Sequence[T], whole: str = "--json") -> Sequence[T]:
    if len(rows) > SHOWN_ROWS:
        show(text(f"{len(rows) - SHOWN_ROWS:,} earlier ones are left out here; {whole} has them.", "dim"), indent=2)
    return rows[-SHOWN_ROWS:]


def _call(step: Step) -> str:
    return _clipped(f"{step.name}({descriptions.arguments(step.arguments)})")


def _time(moment: datetime | str) -> Cell:
    return text(descriptions.clock(moment)[11:], "dim")


def _took(step: Step) -> str:
    return descriptions.span((step.finished_at - step.started_at).total_seconds()) if step.finished_at else ""


def _clipped(value: str) -> str:
    return value if len(value) <= SHOWN_CHARACTERS else f"{value[:SHOWN_CHARACTERS]}... (--json has the rest)"
