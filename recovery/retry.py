"""Which errors are tried again, how often, and after how long."""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass

from recovery.classify.categories import TRANSIENT, own_category
from recovery.classify.causes import failed_children, real_cause, walk
from recovery.classify.retry_after import retry_after_of

LONGEST_DELAY_SECONDS = 365 * 86_400.0  # caps a Retry-After that would overflow the due time

Match = str | type[BaseException]


@dataclass(frozen=True)
class Retry:
    """Up to `attempts` tries in all, with a backoff that doubles from `base` to `cap` seconds.

    Only transient errors are tried again. `on` adds categories or exception classes to those.
    """

    attempts: int = 20
    base: float = 1
    cap: float = 300
    on: Match | Iterable[Match] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or self.attempts < 1:
            raise ValueError(f"Retry needs attempts of 1 or more, not {self.attempts!r}.")
        if not all(isinstance(seconds, int | float) and 0 <= seconds < math.inf for seconds in (self.base, self.cap)):
            raise ValueError("Retry needs base and cap as numbers of seconds, 0 or more.")
        object.__setattr__(self, "on", self._matches())
        for match in self._matches():
            if not (isinstance(match, str) or (isinstance(match, type) and issubclass(match, BaseException))):
                raise TypeError(f"Retry(on=...) takes categories and exception classes, not {match!r}.")

    def covers(self, error: BaseException) -> bool:
        """Whether the real cause of `error` is transient or in `on`. A child's never counts: it has had its retries."""
        if failed_children(error):
            return False
        cause = real_cause(chain := walk(error))
        # A class in `on` also matches if it was raised `from` a library's error, whatever that error's category.
        outer = next((one for one in chain if not one.carrier), cause)
        errors = (cause.error,) if own_category(cause.error) else (cause.error, outer.error)
        return cause.category in TRANSIENT or any(
            match == cause.category if isinstance(match, str) else any(isinstance(one, match) for one in errors)
            for match in self._matches()
        )

    def delay(self, failures: int, error: BaseException | None = None) -> float:
        """Seconds to wait after so many failures: full jitter, on top of any Retry-After."""
        ceiling = min(self.cap, self.base * 2.0 ** min(failures - 1, 62), LONGEST_DELAY_SECONDS)
        return (0 if error is None else asked_delay(error)) + random.uniform(0, ceiling)

    def _matches(self) -> frozenset[Match]:
        return frozenset([self.on] if isinstance(self.on, str | type) else self.on)


def asked_delay(error: BaseException) -> float:
    """The longest Retry-After in the error's chain, in seconds."""
    return min(max(retry_after_of(cause.error) for cause in walk(error)), LONGEST_DELAY_SECONDS)
