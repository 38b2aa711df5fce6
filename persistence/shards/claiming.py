"""A worker process's claims from all shards."""

from collections.abc import Sequence

from persistence.claims import Claimant, Claimed
from persistence.errors import StoreUnavailable


class ShardClaimant:
    """The shards that may have ready runs take turns. One thread calls `next`, and any may call the rest."""

    def __init__(self, claimants: Sequence[Claimant]) -> None:
        self._claimants = claimants
        self._may_have_runs = [True] * len(claimants)
        self._unanswered: set[int] = set()  # the shards whose last claim got no reply, and so may have leased runs
        self._turn = 0

    def expect_runs(self, shard: int) -> None:
        self._may_have_runs[shard] = True

    def is_unanswered(self, shard: int) -> bool:
        return shard in self._unanswered

    def next(self, room: int) -> Claimed:
        """A shard that fails twice is not asked until `expect_runs`, since each try may take a whole timeout."""
        total = len(self._claimants)
        order = ((self._turn + step) % total for step in range(total))
        if (shard := next((one for one in order if self._may_have_runs[one]), None)) is None:
            return Claimed([], [], False)
        # Cleared before the claim is sent, so that a wake-up which crosses its reply is not lost.
        self._may_have_runs[shard], self._turn = False, shard + 1
        try:
            claimed = self._claimants[shard].next(room)
            self._unanswered.discard(shard)
        except StoreUnavailable:  # the worker's upkeep reports the outage
            claimed = Claimed([], [], shard not in self._unanswered)
            self._unanswered.add(shard)
        if claimed.may_have_more:
            self._may_have_runs[shard] = True
        return claimed._replace(may_have_more=any(self._may_have_runs))
