"""The journal entries that a dry replay has not come to, and whether a real pass still might."""

from collections import Counter
from collections.abc import Mapping

from persistence.model.entries import Entry
from persistence.model.waits import asked_field
from runner.execution.dry_replay import DryAttempt
from runner.execution.journal import UNDO, is_retired
from runner.execution.place import NOTHING_NEW
from runner.execution.unreplayed import id_of


class Leftovers:
    """`stored` has the entries as they were before the replay."""

    def __init__(self, attempt: DryAttempt, stored: Mapping[str, Entry]) -> None:
        calls = {one.step_key: one for one in (*attempt.held, *attempt.doubts_met)}
        waits = (wait for id, wait in attempt.waits.items() if id not in calls and id not in NOTHING_NEW)
        # A wait that has an outcome waits anew if that no longer fits its type.
        new_waits = (wait for wait in waits if asked_field(wait.step_key) not in stored or wait.step_key in stored)
        self.obstacles = [*calls.values(), *new_waits]  # a real pass gets past these, and the replay could not
        levels = [level for one in self.obstacles for level in one.trail]
        self._in_scope, self._in_member = Counter(scope for scope, _ in levels), Counter(levels)

        reached = set(map(id_of, attempt.journal.reached))
        # A fallback stands for all that was done in its place, and a caught failure for all of its fan-out.
        covered = {id_of(field) for field in stored if field.endswith((".fallback", ".isolated"))} & reached
        covered |= {id_of(one.trail[-1][0]) for one in stored.values() if _is_failed_scope(one)} & reached
        replaced = {entry.replaces for entry in stored.values()}
        left = {
            field: entry
            for field, entry in stored.items()
            if id_of(field) not in reached
            and field not in replaced
            and not (is_retired(entry) or is_in_undo(entry))
            and covered.isdisjoint(id_of(part) for level in entry.trail for part in level)
        }
        self.entries = dict(sorted(left.items(), key=lambda item: item[1].started_at))

    def may_yet_come(self, entry: Entry) -> bool:
        """Whether the entry may lie behind an obstacle. One in another instance or branch cannot hide the entry."""
        beside = sum(self._in_scope[level[0]] - self._in_member[level] for level in entry.trail)
        return len(self.obstacles) > beside


def is_in_undo(entry: Entry) -> bool:
    return bool(entry.trail) and entry.trail[0][0] == UNDO


def _is_failed_scope(entry: Entry) -> bool:
    return entry.effect == "scope" and entry.state in ("failed", "cancelled")
