"""Replays code that a fallback or a caught failure stands for.

Only a replay gives an undo its arguments, and only a replay repeats what a step changed in its own.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runner.execution.in_flight import run_in
from runner.execution.journal import FINISHED
from runner.execution.mode import Mode
from runner.execution.place import Place
from runner.execution.saga import sagas_here
from runner.execution.signals import Suspended


async def recollect(place: Place, mode: Mode, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Replay `fn` in `place`, and make no new call.

    That is needed only if its steps changed an argument, or are a saga's to undo or make anew.
    """
    attempt = place.attempt
    may_be_undone = (sagas_here() or attempt.claim.undo_ordered) and attempt.journal.undoable(place.id, FINISHED)
    if may_be_undone or _has_changes_to_restore(place):
        place.only_replays = True
        with suppress(Exception, Suspended):
            await run_in(place, mode, fn, *args, **kwargs)
        place.end(failed=True)


def _has_changes_to_restore(place: Place) -> bool:
    """The entry of a step's own fallback has the changes of the fallback's function too."""
    journal = place.attempt.journal
    fallback = journal.get(f"{place.id.partition('.')[0]}.fallback")
    return journal.has_changes_inside(place.id) and not (fallback and "changes" in (fallback.extra or ()))
