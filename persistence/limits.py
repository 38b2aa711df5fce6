"""Limits and pauses, as operators set them. Their rules are in lua/shared: limits, lanes, meters and permits."""

from typing import Any

from persistence.model.events import detail, encode_audit
from persistence.model.limits import Terms, limit_from
from persistence.model.records import Limit
from persistence.redis.scripts import Scripts, Verdict

EVERY_TENANT = "*"


class Limits:
    """With `is_copy`, a change repeats one that was made in another shard, and leaves no second event."""

    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    def set(self, kind: str, name: str, terms: Terms | None, audit: dict[str, Any], *, is_copy: bool = False) -> bool:
        """With no `terms`, remove the limit. False if there was none to remove."""
        text, shown = terms.encode(name) if terms else "", {}
        if terms:
            limit = limit_from(kind, text, (), 0)
            shown = {term: limit[term] for term in vars(terms) if limit[term]}
        event = "" if is_copy else detail(self._scripts.vault(), {"scope": kind, "name": name, **shown, **audit})
        verdict = self._scripts.call("set_limit", kind=kind, name=name, limit=text, detail=event).verdict
        cursor = None
        while (kind, name) == ("tenant", EVERY_TENANT) and cursor != "0":
            cursor = self._scripts.call("recheck_tenants", cursor=cursor or "0").cursor
        return verdict is Verdict.OK

    def all(self) -> list[Limit]:
        found: dict[tuple[str, str], Limit] = {}
        for kind in ("service", "tenant"):
            cursor = None
            while cursor != "0":
                _, cursor, rows = self._scripts.call("read_limits", kind=kind, cursor=cursor or "0")
                found |= {(kind, (limit := limit_from(*row)).name): limit for row in rows}
        return [found[key] for key in sorted(found)]

    def pause(self, kind: str, name: str, audit: dict[str, Any], *, paused: bool, is_copy: bool = False) -> bool:
        """Pause or resume. False if that changed nothing."""
        vault = self._scripts.vault()
        event = "" if is_copy else detail(vault, {"scope": kind, "name": name, **audit})
        pause = encode_audit(vault, audit) if paused else ""
        return self._scripts.call("set_pause", kind=kind, name=name, pause=pause, detail=event).verdict is Verdict.OK
