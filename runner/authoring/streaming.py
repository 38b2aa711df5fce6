"""`emit`, which streams values to those who follow a run."""

import os
from collections import Counter

from runner.execution.caller import error_in_hand, is_unwinding
from runner.execution.emitting import Speaker
from runner.execution.place import Place, current_place, current_step_key
from runner.execution.strands import current_strand


class _EmitCounts(Counter[str]):
    """Counts what one pass through a place has emitted."""


def emit(value: object) -> None:
    """Add a JSON value to the run's stream. It never waits or raises, and outside a run it does nothing."""
    place = current_place.get()
    # A forked process would number its values as the attempt does, and the store would take those for repeats.
    if place is None or (emitter := place.attempt.emitter) is None or place.attempt.pid != os.getpid():
        return
    if step_key := current_step_key.get():
        emitter.emit_in_step(step_key, place.trail, value)
    elif not (is_unwinding(place) or place.only_replays or place.attempt.closed):
        emitter.emit_between_steps(_speaker(place), value)


def _speaker(place: Place) -> Speaker:
    # Code that is handling an error is a speaker of its own. Otherwise the next attempt's values would be taken for
    # repeats of what a failed attempt emitted on its way out.
    strand = current_strand.get()
    who = f"{place.id} {strand.id if strand else ''} {error_in_hand() is not None}"
    return Speaker(who, strand and strand.last_call, place.parts[_EmitCounts], place.has_news)
