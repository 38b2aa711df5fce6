"""The wait for a person to approve one call of a step."""

import json
from typing import Any, NoReturn, Self

from persistence.model import payload
from persistence.model.digests import digest
from persistence.model.entries import Entry
from persistence.model.waits import Traits, asked_field
from recovery.errors import ApprovalDenied, ApprovalExpired
from runner.execution.arguments import Arguments
from runner.execution.calls.call import Call
from runner.execution.journal import Journal
from runner.execution.mode import Mode
from runner.execution.place import Place
from runner.execution.values.snapshots import without_secrets
from runner.execution.waits.wait import ID_CHARACTERS, Wait
from runner.execution.warnings import refuse, warn


class Approval(Wait):
    """An approval covers one call's exact arguments, including what their JSON leaves out, such as a secret or a class.

    The request's `memo` has digests of those hidden parts, which later passes compare with their own.
    """

    kind = "approval"
    traits = Traits(in_inbox=True, answers=("approved", "denied"), shows_step=True)

    def __init__(self, place: Place, id: str, step: str, arguments: dict[str, Any], timeout: float | None) -> None:
        super().__init__(place, id, step, arguments, timeout)
        self._arguments: Arguments | None = None
        self._look_alike: Entry | None = None  # a request whose arguments are shown as these are, and yet differ

    @classmethod
    def of(cls, call: Call, id: str, shown: dict[str, Any]) -> Self:
        """The approval with this id, or with another if the request under `id` was for other hidden arguments."""
        journal, look_alike = call.attempt.journal, None
        if (first := _note(journal, id)) and (names := _differences(first, call.arguments)):
            own_id, made = digest(id, call.arguments.hidden()), journal.get(call.step_key)
            if _note(journal, own_id):
                id, look_alike = own_id, first
            elif made and made.state in ("completed", "undone"):
                pass  # a call that is only replayed needs no approval, and so keeps the one that it had
            elif call.attempt.strict or not _differs_only_in_secrets(first, call.arguments):
                id, look_alike = own_id, first
            else:  # the secret may be a refreshed token, and the approver saw the same mask
                message = f"The approval of step {first.name} was asked for with another secret in {', '.join(names)}."
                warn(call.place, f"{message} If that does not matter, name the argument in ignore=.", first)
        approval = cls(call.place, id, call.step.name, shown, call.step.approval_timeout)
        approval._arguments, approval._look_alike = call.arguments, look_alike
        return approval

    @classmethod
    def first_for(cls, call: Call) -> Self:
        if call.step.key is None:
            call.slot.note()
        shown = call.arguments.shown()
        payload.encode(shown, f"The input of step {call.step.name}")
        return cls.of(call, digest(call.asks_as, shown), shown)

    async def suspend(self, mode: Mode, *beside: Wait) -> NoReturn:
        if arguments := self._arguments:
            facts = {"memo": arguments.hidden(), "details": arguments.details()}
            self.request = self.request.but(extra=self.traits.as_extra() | facts)
            # Without this stop, a secret that is new in each pass would be asked about for ever.
            if self.note is None and self._look_alike and (answer := self.journal.get(self._look_alike.step_key)):
                message = (
                    f"The approval of step {answer.name} was asked for other arguments: a secret, a class or a hidden "
                    f"field differs in {', '.join(_differences(self._look_alike, arguments))}. With "
                    "--accept-divergence, it is asked for again. An argument that does not matter can go in ignore=."
                )
                refuse(self.place, message, answer)
        await super().suspend(mode, *beside)

    def granted(self) -> bool:
        """False while there is no decision. Raises if there is one against."""
        if (answer := self.outcome() or self.expire()) is None:
            return False
        if answer.state == "expired":
            raise ApprovalExpired(f"Nobody approved step {answer.name} in time.")
        if answer.state == "denied":
            by, note = answer.resolved_by, json.loads(answer.value)
            raise ApprovalDenied(f"{by} denied step {answer.name}{f': {note}' if note else '.'}", by, note)
        return True


def approval_of(call: Call) -> Approval | None:
    """The approval that an earlier pass may have asked for, even if a deploy has since taken `approval=` away."""
    step, journal = call.step, call.attempt.journal
    has_asked = step.name in journal.waited_names.get(Approval.kind, ())
    if call.attempt.claim.format > 1:
        return Approval.first_for(call) if has_asked and (step.key or journal.get(f"{call.asks_as}.call")) else None
    if not (step.approval or has_asked):
        return None
    id = call.place.identify("approval", step.name, call.arguments.known_by(), *call.position)
    return Approval.of(call, id, call.arguments.shown())


def _note(journal: Journal, id: str) -> Entry | None:
    return journal.get(asked_field(id[:ID_CHARACTERS]))


def _differences(note: Entry, arguments: Arguments) -> list[str]:
    """A note of format 1 does not say what its arguments hide."""
    return arguments.differ_from(note.extra["memo"]) if note.extra else []


def _differs_only_in_secrets(note: Entry, arguments: Arguments) -> bool:
    return without_secrets((note.extra or {})["memo"]) == without_secrets(arguments.hidden())
