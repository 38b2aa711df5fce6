"""Schedules, and the forms that create, edit and remove them."""

import json
from typing import Any, Literal

from starlette.responses import Response

from persistence.errors import Conflict, CorruptRecord, InvalidInput, MissingKey, RunNotFound, StoreUnavailable
from persistence.model.records import RunSummary
from persistence.schedules import Stored
from persistence.shards import controls
from runner.dashboard.exact import json_of
from runner.dashboard.forms import is_stale, number_in, pairs_in, refused_on, rows_of, to_number
from runner.dashboard.paging import FORMS, Page
from runner.dashboard.visit import View, Visit
from runner.display import flow


def schedules(visit: Visit) -> Response:
    client = visit.client
    page = Page(visit, range(client._list(controls.schedule_count)), FORMS)
    names = client._list(lambda shards: controls.schedule_names(shards, (page.number - 1) * FORMS, FORMS))
    rows, unreadable = [], {}
    for name in names:
        try:
            if stored := client._stored_schedule(name):
                rows.append((stored.schedule, _last_run(visit, stored.schedule.last_run)))
        except (MissingKey, CorruptRecord) as error:
            unreadable[name] = str(error)
    return visit.page("schedules", page=page, rows=rows, unreadable=unreadable)


def edit(visit: Visit) -> Response:
    stored = _present(visit)
    one = stored.schedule if stored else None
    return visit.page(
        "schedule",
        stored=stored,
        input=_editable(one.input) if one else "{}",
        budget=rows_of(visit, "budget", one.budget if one else {}),
        tags=rows_of(visit, "tag", one.tags if one else {}),
    )


@refused_on(edit)
def store(visit: Visit) -> Response:
    _refuse_if_changed(visit)
    fields, name = visit.fields, visit.fields.get("name", "")
    run_input = json_of(fields.get("input", "").strip() or "{}", "The input")
    if not isinstance(run_input, dict):
        raise InvalidInput('The input is a JSON object of the agent\'s arguments, such as {"team": "sales"}.')
    terms: dict[str, Any] = {
        "cron": fields.get("cron", ""),
        "timezone": fields.get("timezone", "").strip() or "UTC",
        "overlap": "allow" if "overlap" in fields else "skip",
        "queue": fields.get("queue", "").strip() or "default",
        "tenant": fields.get("tenant"),
        "priority": number_in(visit, "priority"),
        "concurrency_key": fields.get("concurrency_key"),
        "budget": {usage: to_number(text) for usage, text in pairs_in(visit, "budget").items()},
        "tags": pairs_in(visit, "tag"),
    }
    visit.client.schedule(name, fields.get("agent", ""), run_input, **terms, **visit.audit)
    stored = _present(visit)
    tick = f" Its next tick is {flow.tick(stored.schedule.next_tick, stored.schedule.timezone)}." if stored else ""
    return visit.done(f"Scheduled {name}.{tick}", "/schedules")


def confirm_removal(visit: Visit) -> Response:
    return visit.page("remove_schedule", stored=_present(visit))


@refused_on(confirm_removal)
def remove(visit: Visit) -> Response:
    _refuse_if_changed(visit)
    if not visit.client.unschedule(name := visit.fields.get("name", ""), **visit.audit):
        raise Conflict("The schedule has been removed already.")
    return visit.done(f"Removed the schedule {name}.", "/schedules")


def _present(visit: Visit) -> Stored | None:
    return visit.client._stored_schedule(visit.fields["name"]) if visit.fields.get("name") else None


def _last_run(visit: Visit, run_id: str | None) -> RunSummary | Literal["shard_down"] | None:
    try:
        return visit.client._summary(run_id) if run_id else None
    except RunNotFound:
        return None
    except StoreUnavailable:
        return "shard_down"


def _refuse_if_changed(visit: Visit) -> None:
    """A form replaces the whole schedule, so it must not undo what the operator has not seen."""
    present, is_new = _present(visit), visit.fields.get("from") == "new"
    if is_stale(visit, present.revision if present else ""):
        change = "has been removed" if not present else "exists already" if is_new else "has been changed"
        raise Conflict(f"The schedule {visit.fields.get('name', '')} {change}. To go ahead, send the form again.")


def _editable(value: object) -> str:
    """JSON with escapes for what cannot be seen, so that it comes back from a browser as it was."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return "".join(one if one.isprintable() or one == "\n" else json.dumps(one)[1:-1] for one in text)


VIEWS: dict[str, View] = {
    "GET /schedules": schedules,
    "GET /schedules/set": edit,
    "POST /schedules/set": store,
    "GET /schedules/remove": confirm_removal,
    "POST /schedules/remove": remove,
}
