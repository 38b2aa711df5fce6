"""When a cron line ticks in a time zone. The rules are cronsim's, which are Debian's cron's, clock changes included."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from persistence.errors import InvalidInput
from persistence.model.records import to_datetime, to_score

LONGEST_LINE = 1000


class Cron:
    """Times are microseconds since 1970."""

    def __init__(self, line: str, timezone: str) -> None:
        try:
            self._zone = ZoneInfo(timezone)
        except (LookupError, ValueError, OSError, TypeError):
            raise InvalidInput(
                f"There is no time zone {timezone!r:.60}. Give its IANA name as text, such as UTC or Europe/Berlin."
            ) from None
        self._line = line
        try:
            if not (isinstance(line, str) and len(line) <= LONGEST_LINE):
                raise CronSimError(f"It is not text of up to {LONGEST_LINE:,} characters")
            if next(self._ticks_after(0), None) is None:
                raise CronSimError("No date matches it")
        except (CronSimError, ValueError, AssertionError) as error:
            raise InvalidInput(
                f"The cron line {line!r:.60} cannot be used: {str(error) or 'Bad field'}. It has the fields minute, "
                "hour, day of month, month and day of week, as in '30 2 * * *' for 02:30 every day."
            ) from None

    def next_after(self, time: int) -> int:
        return next(self._ticks_after(time))

    def latest(self, first: int, now: int) -> int:
        """The last tick up to `now`. `first` is a known earlier tick. The search doubles its reach back from `now`."""
        span = 1_000_000
        while True:
            start, latest = max(first, now - span), None
            for tick in self._ticks_after(start):
                if tick > now:
                    break
                latest = tick
            if latest or start == first:
                return latest or first
            span *= 2

    def _ticks_after(self, time: int) -> Iterator[int]:
        # From within an hour that repeats, cronsim can give a tick of that hour's first round, which is over.
        ticks = map(to_score, CronSim(self._line, to_datetime(time).astimezone(self._zone)))
        return (tick for tick in ticks if tick > time)
