"""The filters of a list, as its address has them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

from persistence.errors import InvalidInput
from persistence.queries.finding import Wanted
from runner.client.filters import moment_of, wanted_runs

Pairs = Iterable[tuple[str, str]]


@dataclass(frozen=True)
class Choice:
    """A list's address and its filters. `pairs` may repeat only `tag`, and never has the cursor of a page."""

    path: str
    pairs: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, path: str, query: Pairs, names: Sequence[str]) -> "Choice":
        choice = cls(path)
        for name, value in query:
            if name in names and value.strip():
                choice = choice.plus(name, value)
        return choice

    def get(self, name: str) -> str | None:
        return dict(self.pairs).get(name)

    def plus(self, name: str, value: str) -> "Choice":
        """The new filter takes the place of one of the same name, or on the same tag."""
        kept = (pair for pair in self.pairs if _subject(*pair) != _subject(name, value))
        return Choice(self.path, (*kept, (name, value)))

    def minus(self, name: str, value: str | None = None) -> "Choice":
        return Choice(self.path, tuple(pair for pair in self.pairs if pair[0] != name or value not in (None, pair[1])))

    def contradicts(self, name: str, value: str) -> bool:
        return any(_subject(*pair) == _subject(name, value) and pair[1] != value for pair in self.pairs)

    def query(self, **more: str | None) -> str:
        return urlencode([*self.pairs, *((name, value) for name, value in more.items() if value)])

    def url(self, **more: str | None) -> str:
        return f"{self.path}?{query}" if (query := self.query(**more)) else self.path

    def wanted(self) -> Wanted:
        return wanted_runs(
            agent=self.get("agent"),
            queue=self.get("queue"),
            key=self.get("key"),
            tenant=self.get("tenant"),
            parent=self.get("parent"),
            tags=dict(self._tags()),
            since=self._moment("since"),
            until=self._moment("until"),
        )

    def _tags(self) -> Iterator[tuple[str, str]]:
        for tag in (value for name, value in self.pairs if name == "tag"):
            name, equals, value = tag.partition("=")
            if not equals:
                raise InvalidInput(f"The tag {tag!r:.60} has no value. Write it as name=value.")
            yield name, value

    def _moment(self, name: str) -> datetime | None:
        if (text := self.get(name)) is None:
            return None
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(text.strip()).astimezone(UTC)
        with suppress(InvalidInput):
            return moment_of(text, name)
        raise InvalidInput(
            f"{name} is {text!r:.60}. Give a time such as 2030-01-31 09:00, or how long ago, such as 2h."
        )


def _subject(name: str, value: str) -> tuple[str, str]:
    return name, value.partition("=")[0] if name == "tag" else ""
