"""Keeps a replay that has taken another path from writing."""

import json
from collections.abc import Mapping
from typing import Any

from persistence.entries import Entry
from recovery.errors import ReplayDiverged
from recovery.masking import mask
from runner.execution.modes import Mode
from runner.execution.place import Place, Scope
from runner.execution.signals import Failing, StillInDoubt

SIBLING_WAIT_SECONDS = 2.0  # for concurrent calls to reach what they have to replay
PROBE_WAIT_SECONDS = 300.0


async def refuse_if_diverged(place: Place, mode: Mode, new: Entry) -> None:
    await mode.until(lambda: place.stopped or not place.unreplayed(), SIBLING_WAIT_SECONDS)
    unreplayed = place.unreplayed()
    place.check()  # a replay that a failure cut short has not diverged
    if unreplayed:
        raise place.attempt.halt(Failing(ReplayDiverged(_explain(new, unreplayed)), place.lineage))


async def refuse_if_members_lost(scope: Scope, mode: Mode, name: str) -> None:
    """Called once the members that the scope has now have been struck from what its parent owes."""
    attempt, owed = scope.parent.attempt, scope.parent.owed

    def lost() -> list[Entry]:
        return [entry for place in attempt.journal.committed_places(scope.id) if (entry := owed.get(place))]

    await mode.until(lambda: scope.parent.stopped or not lost(), SIBLING_WAIT_SECONDS)
    scope.parent.check()
    if entries := lost():
        entry = entries[0]
        call = f"{entry.name} with {mask(json.dumps(entry.arguments, ensure_ascii=False), 200)}"
        what = "A branch is gone" if name == "branches" else f"The fan-out {name} has lost an item"
        raise attempt.halt(Failing(ReplayDiverged(f"{what}, for which {call} already went ahead.")))


async def refuse_if_in_doubt(place: Place, mode: Mode) -> None:
    """Nothing new starts until the probes have ended every doubt that the attempt inherited."""
    attempt = place.attempt
    while doubts := list(attempt.journal.doubts.values()):

        def moved() -> bool:
            return place.stopped or len(attempt.journal.doubts) < len(doubts)

        await mode.until(lambda: moved() or attempt.probing, SIBLING_WAIT_SECONDS)
        await mode.until(lambda: moved() or not attempt.probing, PROBE_WAIT_SECONDS)
        place.check()
        if not moved():
            raise attempt.halt(StillInDoubt(doubts[0].entry.name))


def changed_arguments(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [name for name in {**old, **new} if _show(old, name) != _show(new, name)]


def explain_change(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} was {mask(_show(old, name), 80)} and is now {mask(_show(new, name), 80)}"
        for name in changed_arguments(old, new)
    )


def _explain(new: Entry, unreplayed: list[Entry]) -> str:
    for old in unreplayed:
        if old.name == new.name and (change := explain_change(old.arguments, new.arguments)):
            return f"Step {new.name} already went ahead with other arguments: {change}."
    return f"Step {new.name} is new, but the run has not come to {unreplayed[0].name} again, which already went ahead."


def _show(arguments: Mapping[str, Any], name: str) -> str:
    return json.dumps(arguments[name], sort_keys=True, ensure_ascii=False) if name in arguments else "absent"
