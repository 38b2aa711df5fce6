"""What `--burst` shows: a progress bar on a terminal, then a summary."""

import sys
import time
from collections.abc import Mapping

_IF_ANY = {"degraded": "isolated", "waiting": "suspended"}


class BurstDisplay:
    """Its methods write to the terminal and may block, so the daemon calls them through an outbox."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TextColumn("{task.description}"))
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
            self._task = self._bar.add_task("", total=None)

    def update(self, tally: Mapping[str, int], unfinished: int) -> None:
        if self._bar:
            done = tally.get("completed", 0) + tally.get("dead", 0)
            self._bar.update(self._task, completed=done, total=done + unfinished, description=_counts(tally))
            self._bar.start()
            self._bar.refresh()

    def finish(self, tally: Mapping[str, int]) -> None:
        if self._bar:
            self._bar.stop()
        advice = " See: runner dlq list" if tally.get("dead") else " See: runner inbox" if tally.get("waiting") else ""
        print(f"{_counts(tally)} in {time.monotonic() - self._started:.1f} s.{advice}", flush=True)


def _counts(tally: Mapping[str, int]) -> str:
    words = {"completed": "completed", "dead": "dead", "requeued": "retried"}
    words |= {outcome: word for outcome, word in _IF_ANY.items() if tally.get(outcome)}
    return ", ".join(f"{tally.get(outcome, 0):,} {word}" for outcome, word in words.items())
