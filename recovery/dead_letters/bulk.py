"""Redrives or purges many dead letters, in batches that are short enough for Redis to serve others in between."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, islice

from persistence.errors import StoreUnavailable
from persistence.model.entries import BulkAction, Letter
from persistence.model.records import Handled, Skipped
from persistence.persister import RunPersister
from persistence.shards.cascades import finish_cascades
from persistence.store import Store
from recovery.dead_letters.forgetting import Forgetting

BATCH_RUNS = 100
SKIPPED_RUNS_NAMED = 10

Progress = Callable[[Handled], object]


class Tally:
    """How many runs a bulk action has dealt with, and why it skipped some."""

    def __init__(self) -> None:
        self._skip_reasons = Counter[str]()  # "" counts the runs that were not skipped
        self._named = defaultdict[str, list[str]](list)

    def note(self, run_id: str, skip_reason: str) -> None:
        self._skip_reasons[skip_reason] += 1
        if self._skip_reasons[skip_reason] <= SKIPPED_RUNS_NAMED:
            self._named[skip_reason].append(run_id)

    def total(self) -> int:
        return self._skip_reasons.total()

    def first_done(self) -> list[str]:
        return [*self._named[""]]

    def handled(self, chosen: int, forgotten: int = 0) -> Handled:
        skipped = [Skipped(why, runs, [*self._named[why]]) for why, runs in self._skip_reasons.most_common() if why]
        return Handled(chosen, self._skip_reasons[""], forgotten, skipped)


class Bulk:
    """One bulk action. A run stays a dead letter until its last change, so an interrupted action can be repeated."""

    def __init__(
        self,
        persister: RunPersister,
        chosen: tuple[int, Iterator[Letter]],
        order: BulkAction,
        progress: Progress | None,
    ) -> None:
        """`chosen` is what `Selection.letters` gives."""
        self._persister, self._shards = persister, persister.shards
        self._order, self._progress = order, progress
        self._chosen, self._letters = chosen
        self._tally = Tally()
        self._forgotten = 0
        self._changed = set[Store]()

    def redrive(
        self, *, spread: float, forget: Sequence[str], accept_divergence: bool, budget: Mapping[str, int]
    ) -> Handled:
        forgetting = Forgetting(self._persister, forget)

        def redrive(batch: list[Letter]) -> None:
            if forget:
                batch = [letter for letter in batch if self._forget(forgetting, letter)]
            places = enumerate(batch, self._tally.total())
            delays = {letter: spread * place / self._chosen for place, letter in places}

            def call(store: Store, letters: list[Letter]) -> list[str]:
                delayed = [(letter, delays[letter]) for letter in letters]
                return self._retry(lambda: store.redrive_each(delayed, self._order, accept_divergence, budget))

            self._send(batch, call)

        handled = self._in_batches(redrive)
        if not self._order.dry_run:
            finish_cascades(self._shards)
        return handled

    def purge(self) -> Handled:
        def purge(store: Store, letters: list[Letter]) -> list[str]:
            resends = count()

            def call() -> list[str]:
                resent = next(resends) > 0 and not self._order.dry_run
                # A purged run keeps no receipt, so after a lost reply a missing run counts as purged by the first try.
                return ["" if resent and why == "missing" else why for why in store.purge_each(letters, self._order)]

            return self._retry(call)

        handled = self._in_batches(lambda batch: self._send(batch, purge))
        for store in self._changed if handled.done and not self._order.dry_run else ():
            # A purge is how a full Redis is emptied, and it must work with no worker running.
            with suppress(StoreUnavailable):  # the runs are gone, and an error would say that they are not
                store.housekeeping.trim_events()
        return handled

    def _in_batches(self, act: Callable[[list[Letter]], None]) -> Handled:
        while batch := list(islice(self._letters, BATCH_RUNS)):
            act(batch)
            if self._progress:
                self._progress(self._so_far())
        return self._so_far()

    def _forget(self, forgetting: Forgetting, letter: Letter) -> bool:
        if (forgotten := forgetting.forget(letter, self._order)) is None:
            self._tally.note(letter.run_id, "forget_names_a_write")
            return False
        self._forgotten += forgotten
        return True

    def _send(self, batch: list[Letter], call: Callable[[Store, list[Letter]], list[str]]) -> None:
        self._changed.update(self._shards.of_run(letter.run_id) for letter in batch)
        skip_reasons = self._shards.in_each(batch, lambda letter: letter.run_id, call)
        for letter, skip_reason in zip(batch, skip_reasons, strict=True):
            self._tally.note(letter.run_id, skip_reason)

    def _retry(self, call: Callable[[], list[str]]) -> list[str]:
        return self._persister.retry_until_answered("change the dead letters", call)

    def _so_far(self) -> Handled:
        return self._tally.handled(self._chosen, self._forgotten)
