"""Stop signals. They are no `Exception`s, so they pass through retries and isolation, and they stick to the attempt."""

from persistence.model.entries import Entry
from recovery.errors import Lineage


class Stop(BaseException):
    """Where several are raised in one attempt, the highest rank decides its outcome."""

    rank = 0


class Suspended(Stop):
    """A place must wait. The signal sticks to that place and not to the attempt, so the places beside it go on."""

    def __init__(self, waits: dict[str, Entry] | None = None, *, mail_seen: int | None = None) -> None:
        super().__init__()
        self.mail_seen = mail_seen  # of a wait for a message or a child: the attempt's count of mail before it looked
        self.waits = waits or {}  # the waits that the place does not have yet


class LookAgain(Stop):
    """Tells a task that waits for a message or a child that it may have news. The agent never sees it."""


class StartOver(Stop):
    """The run is to go on with this input, which is JSON, and an empty journal."""

    def __init__(self, input: str) -> None:
        super().__init__("the run starts over")
        self.input = input


class Unwind(Stop):
    """Leaves the block of a saga that has failed in an earlier pass, if the replay does not fail by itself."""

    def __init__(self, place: str) -> None:
        super().__init__()
        self.place = place  # where the replay has caught up


class TryAgain(Stop):
    """Takes `error` past the agent's own handlers, to the retry in place of the instance or branch around it."""

    def __init__(self, error: Exception, place: str) -> None:
        super().__init__()
        self.error, self.place = error, place


class HandBack(Stop):
    """The run goes back to its queue for `delay` seconds, and spends no attempt."""

    rank = 1

    def __init__(self, why: str, delay: float = 0) -> None:
        super().__init__(why)
        self.delay = delay


class Recalled(HandBack):
    """An operator has ordered the run's sagas undone, which takes an attempt of its own."""

    def __init__(self) -> None:
        super().__init__("an undo was ordered")


class Failing(Stop):
    """The attempt fails with `error`, whatever the agent does about it."""

    rank = 2

    def __init__(self, error: BaseException, lineage: Lineage | None = None) -> None:
        super().__init__(f"the attempt has failed with {type(error).__name__}")
        self.error = error
        self.lineage = lineage or Lineage()


class UndoFailed(Failing):
    """The next attempt goes on with the undoing."""


class StillInDoubt(Failing):
    """The attempt met a write that an earlier one left in doubt, and cannot end that doubt."""

    rank = 3

    def __init__(self, step: str) -> None:
        super().__init__(RuntimeError(f"Step {step} is in doubt."))


class InDoubt(Failing):
    """A `once` step ended without saying whether it applied."""

    rank = 4


class Abandoned(Stop):
    """The lease is gone: the run was cancelled, timed out or taken over. Nothing is left to settle."""

    rank = 5
