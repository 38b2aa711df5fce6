"""From how a dry replay ended to what a real pass would do.

A run *diverges* only if that is certain. A replay cannot get past a new call, so about whatever may lie behind one,
the check *cannot tell*.
"""

import asyncio
from collections.abc import Iterator, Mapping

from persistence.errors import Conflict, StoreUnavailable
from persistence.model.entries import Entry
from persistence.model.patterns import pattern_of
from persistence.model.records import Failure, RunSummary
from persistence.model.waits import ASKED
from recovery.classify.causes import describe, message_of
from recovery.errors import ApprovalDenied, ReplayDiverged
from runner.checking.causes import cause_of, step_in
from runner.checking.findings import Finding, Verdict
from runner.checking.leftovers import Leftovers, is_in_undo
from runner.execution.debts import COMMITMENT, kinds_of
from runner.execution.divergence import explain_change
from runner.execution.dry_replay import DryAttempt
from runner.execution.executor import Completed
from runner.execution.journal import ROOT, place_of
from runner.execution.place import Place
from runner.execution.signals import Failing, HandBack, InDoubt, StillInDoubt, Stop
from runner.execution.undoing import undo_place
from runner.execution.unreplayed import unreplayed_of

_REQUESTS = ("approval", "question")
_CERTAIN_ON_ANY_PATH = ("result_misfit", "changed_approval", "new_doubt")


class Judgement:
    """Turns one dry replay into findings. `stored` has the run's entries as they were before the replay."""

    def __init__(self, run: RunSummary, stored: Mapping[str, Entry], attempt: DryAttempt) -> None:
        self._run, self._stored, self._attempt = run, stored, attempt
        self._left = Leftovers(attempt, stored)
        self._unreached_writes = [entry for field, entry in self._left.entries.items() if self._is_owed(field, entry)]
        self._commitments = [entry for entry in self._unreached_writes if COMMITMENT in kinds_of(entry)]
        self._skipped = [entry for entry in self._commitments if not self._left.may_yet_come(entry)]

    def _is_owed(self, field: str, entry: Entry) -> bool:
        is_write = field == entry.step_key and bool(kinds_of(entry)) and "clean_up" not in (entry.extra or ())
        return is_write and not self._attempt.journal.accepts(entry)

    def findings(self, ending: Completed | BaseException) -> list[Finding]:
        gravest = self._gravest(ending)
        if gravest and gravest.verdict in ("diverges", "already_dead"):
            return [gravest]
        warnings = (Finding("warns", "replay_warning", one, step_in(one)) for one in self._attempt.warnings)
        return [*filter(None, [gravest]), *warnings, *self._reads_again(), *self._asked_again()]

    def _gravest(self, ending: Completed | BaseException) -> Finding | None:
        attempt, stop = self._attempt, self._attempt.stop
        if isinstance(stop, Failing) and not isinstance(stop, StillInDoubt):
            return self._stopped(stop)
        if isinstance(stop, HandBack):
            return Finding("cannot_tell", "raises", f"The replay would begin again, since {stop}.")
        if not (isinstance(ending, Completed | Stop) or stop or attempt.waits):
            return self._raised(ending)
        if fence := next(iter(attempt.journal.doubts.values()), None):
            return self._doubt_not_reached(fence.entry)
        if attempt.claim.undo_ordered:  # the agent is only replayed for its undos, so it builds on nothing
            return self._undo_under_way()
        return self._left_behind() or self._undo_under_way()

    def _stopped(self, stop: Failing) -> Finding:
        if isinstance(stop.error, StoreUnavailable):
            raise stop.error
        if isinstance(stop.error, asyncio.CancelledError):  # of a write that was only replayed, so nothing is in doubt
            return Finding("cannot_tell", "raises", "The agent cancels a write as it replays, and would be retried.")
        failure, message = describe(stop.error), message_of(stop.error)
        if isinstance(stop.error, ReplayDiverged):
            cause = cause_of(message)
        else:
            cause = "new_doubt" if isinstance(stop, InDoubt) else "raises"
        if self._left.obstacles and not self._skipped and cause not in _CERTAIN_ON_ANY_PATH:
            return self._held_before("what the calls beside it depend on")
        if cause in ("skipped_write", "changed_write"):
            words = "come to {} again" if cause == "skipped_write" else "Step {} already"
            named = (entry for entry in self._commitments if words.format(entry.name) in message)
            cause = next((_cause_of_skipping(entry, cause) for entry in named), cause)
        return Finding(self._diverges_or_dead(failure, cause), cause, message, step_in(message))

    def _diverges_or_dead(self, failure: Failure | None, cause: str) -> Verdict:
        """The verdict on a certain failure. A run that was dead of it before this deploy must not fail every check."""
        if self._run.status != "dead":
            return "diverges"
        earlier = self._run.failure
        has_diverged = self._run.reason == "replay_diverged" or (earlier and earlier.category == "replay_diverged")
        is_known = has_diverged or cause == "clean_up" or (failure and has_failed_alike(self._run, failure))
        return "already_dead" if is_known else "diverges"

    def _raised(self, error: BaseException) -> Finding | None:
        failure, attempt = describe(error), self._attempt
        if has_failed_alike(self._run, failure):
            return None
        if failure.type == Conflict.__name__ and cause_of(failure.message) == "changed_write":
            verdict = self._diverges_or_dead(failure, "changed_write")
            return Finding(verdict, "changed_write", failure.message, step_in(failure.message))

        what, is_stored = f"The replay raises {failure.type}: {failure.message}", attempt.errors.field_behind(error)
        if self._got_further_before():
            # A step's error may have been on its way to end the attempt, while the calls beside it went on.
            has_tasks = any(entry.effect == "order" for entry in self._stored.values())
            is_certain = not is_stored or (self._run.status == "waiting" and not has_tasks)
            verdict = self._diverges_or_dead(failure, "raises") if is_certain else "cannot_tell"
            return Finding(verdict, "raises", what, failure.type)
        if is_stored or failure.category == ApprovalDenied.category:  # the run is to get that error, in any code
            return None
        return Finding("cannot_tell", "raises", f"{what} (No earlier pass is known to have got further.)", failure.type)

    def _got_further_before(self) -> bool:
        """Whether a place that raised has entries beyond that point. The errors' tracebacks keep such places alive."""
        parts = (reference() for reference in self._attempt.to_release)
        failed = {ROOT, *(part.id for part in parts if isinstance(part, Place) and part.failed)}
        return any(map(unreplayed_of(self._attempt).has_any, failed))

    def _doubt_not_reached(self, write: Entry) -> Finding:
        is_in_flight = self._run.status == "running" and not self._attempt.claim.doubt_since
        state = "in flight" if is_in_flight else "in doubt"
        message = f"Step {write.name} is {state}, and the run no longer comes to it before it would go on."
        is_certain = not (is_in_flight or self._attempt.doubts_met)
        verdict = self._diverges_or_dead(None, "write_in_doubt") if is_certain else "cannot_tell"
        return Finding(verdict, "write_in_doubt", message, write.name)

    def _left_behind(self) -> Finding | None:
        """The finding for a replay that nothing stopped, but that did not reach every earlier write or answer."""
        attempt = self._attempt
        if self._skipped and not attempt.waits:
            name = self._skipped[0].name
            return Finding("warns", "write_left_behind", f"The run would end without coming to {name} again.", name)
        if self._skipped:
            name, cause = self._skipped[0].name, _cause_of_skipping(self._skipped[0], "skipped_write")
            message = f"The run no longer comes to {name}, which already went ahead, so its next write would stop it."
            return Finding(self._diverges_or_dead(None, cause), cause, message, name)
        # To skip an idempotent write only warns.
        owed = self._unreached_writes if attempt.strict else self._commitments
        if behind := next(filter(self._left.may_yet_come, owed), None):
            return self._held_before(f"{behind.name}, which already went ahead")
        return None

    def _held_before(self, what: str) -> Finding:
        name = self._left.obstacles[0].name
        return Finding("cannot_tell", "new_call", f"The run would call {name} before it comes to {what}.", name)

    def _undo_under_way(self) -> Finding | None:
        stored = self._stored.values()
        done = {undo_place(entry.step_key) for entry in stored if entry.state == "undone"}
        if any(is_in_undo(entry) and entry.trail[0][1] not in done and kinds_of(entry) for entry in stored):
            return Finding("cannot_tell", "undo_under_way", "An undo has made some of its writes, and has not ended.")
        return None

    def _reads_again(self) -> Iterator[Finding]:
        reads = [one for one in self._left.entries.values() if (one.effect, one.state) == ("read", "completed")]
        oldest = {(place_of(one), one.name): one for one in reversed(reads)}
        for new in self._attempt.held:
            if (old := self._stored.get(new.step_key)) and old.state == "completed":
                message = f"Step {new.name} would run again, since its stored result no longer fits its type."
                yield Finding("warns", "read_again", message, new.name)
            elif (old := oldest.get((place_of(new), new.name))) and old.digest != new.digest:
                change = explain_change(old.arguments, new.arguments)
                yield Finding("warns", "read_again", f"Step {new.name} would run again: {change}.", new.name)

    def _asked_again(self) -> Iterator[Finding]:
        """An open request is withdrawn if the run no longer comes to it, or asks something else in its place."""
        for wait in self._left.obstacles:
            if wait.effect == "question" and wait.step_key in self._stored:
                yield Finding("warns", "answer_misfit", "An answer does not fit its type, so it is asked for again.")
        if self._run.status != "waiting" or self._attempt.stop:
            return
        if any(one.effect not in _REQUESTS for one in self._left.obstacles):
            return
        for field, note in self._left.entries.items():
            is_open = field.endswith(ASKED) and note.state == "open" and note.step_key not in self._stored
            if is_open and note.effect in _REQUESTS:
                message = f"The run no longer comes to its open {note.effect}, {note.name}."
                yield Finding("warns", "asked_again", message, note.name)


def has_failed_alike(run: RunSummary, failure: Failure) -> bool:
    """Whether the run's last attempt ended with the same error. A run that waits has got past its last failure."""
    if run.failure is None or run.status == "waiting":
        return False
    return (run.failure.type, pattern_of(run.failure.message)) == (failure.type, pattern_of(failure.message))


def _cause_of_skipping(entry: Entry, for_a_write: str) -> str:
    if entry.effect == "once":
        return for_a_write
    return "changed_approval" if entry.effect == "approval" else "skipped_answer"
