"""Dead letters by group, and the redrive of a group or of one run."""

import re
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from persistence.errors import InvalidInput, MissingKey, NoStore, RunNotFound, StoreUnavailable
from persistence.model.records import DeadLetterGroup, Handled, Skipped
from runner.client.filters import Chosen
from runner.dashboard.choice import Choice
from runner.dashboard.forms import refused_on, to_number
from runner.dashboard.paging import ROWS, Page
from runner.dashboard.views.run import refuse_if_redriven, run
from runner.dashboard.visit import View, Visit
from runner.display import flow

FILTERS = ("tenant", "tag")


def dead_letters(visit: Visit) -> Response:
    # Writes in doubt come first: they are few, and matter most.
    groups = sorted(visit.client.dead_letter_groups(**_chosen(visit)), key=lambda one: one.reason != "write_in_doubt")
    total = sum(group.count for group in groups)
    return _page(visit, "dead_letters", page=Page(visit, groups, ROWS), group_count=len(groups), total=total)


def group(visit: Visit) -> Response:
    # Paged by time of death, so the last page costs what the first does. The extra row starts the next page.
    chosen = _chosen(visit) | Chosen(group=visit["group"], until=visit.moment("until"), limit=ROWS + 1)
    letters = visit.client.dead_letters(**chosen)
    older = letters[ROWS].finished_at if len(letters) > ROWS else None
    return _page(visit, "group", group=_group(visit), letters=letters[:ROWS], older=older)


def confirm_group_redrive(visit: Visit) -> Response:
    found = _group(visit)
    return _page(visit, "redrive_group", group=found, budget_name=_budget_name(visit, found)) if found else group(visit)


def _budget_name(visit: Visit, found: DeadLetterGroup) -> str:
    """For the field's example: the budget that the group's latest run has used up."""
    if found.reason != "over_budget":
        return "cents"
    with suppress(MissingKey, RunNotFound):
        return next(iter(flow.budgets_reached(visit.client._excerpt(found.latest_run).run)), "NAME")
    return "NAME"


@refused_on(confirm_group_redrive)
def redrive_group(visit: Visit) -> Response:
    # Act only on the runs that the page showed. More may have died before the operator confirmed.
    if (until := visit.moment("until")) is None:
        raise InvalidInput("The form does not say which dead letters were shown.")
    chosen = _chosen(visit) | Chosen(group=visit["group"], until=until)
    spread, so_far = visit.fields.get("spread", "").strip(), [Handled(0, 0, 0, [])]
    try:
        handled = visit.client.redrive_many(
            spread=spread or 0, progress=so_far.append, **chosen, **_redrive_options(visit), **visit.audit
        )
    except NoStore:
        raise
    except StoreUnavailable as error:
        return visit.render("redrive_stopped", 503, error=error, handled=so_far[-1])
    counts = f"{handled.chosen} {handled.done} {handled.forgotten}"
    skipped = ",".join(f"{one.why} {one.count} {' '.join(one.runs)}" for one in handled.skipped)
    report = {"counts": counts, "skipped": skipped, "spread": spread, **dict(_choice(visit).pairs)}
    return visit.go_to(f"/dead-letters/{visit['group']}/redriven", **{name: it for name, it in report.items() if it})


def redriven(visit: Visit) -> Response:
    """The report of a group's redrive. It is all in the address, so that a reload posts nothing."""
    if not (counts := re.fullmatch(r"(\d{1,12}) (\d{1,12}) (\d{1,12})", visit.fields.get("counts", ""))):
        return group(visit)
    skips = re.findall(r"(\w+) (\d{1,12}) ([\w ]*)", visit.fields.get("skipped", ""))
    skipped = [Skipped(why, int(count), runs.split()) for why, count, runs in skips]
    chosen, done, forgotten = map(int, counts.groups())
    return _page(visit, "redriven", handled=Handled(chosen, done, forgotten, skipped))


def confirm_redrive(visit: Visit) -> Response:
    excerpt = visit.client._excerpt(visit["run"])
    return visit.page("redrive", run=excerpt.run, excerpt=excerpt) if excerpt.run.status == "dead" else run(visit)


@refused_on(confirm_redrive)
def redrive(visit: Visit) -> Response:
    refuse_if_redriven(visit)
    visit.client.redrive(visit["run"], **_redrive_options(visit), **visit.audit)
    return visit.done("Redriven.", f"/runs/{visit['run']}")


def _group(visit: Visit) -> DeadLetterGroup | None:
    return next(iter(visit.client.dead_letter_groups(**_chosen(visit) | Chosen(group=visit["group"]))), None)


def _page(visit: Visit, template: str, **context: Any) -> Response:
    """A page whose links and forms keep the filters. `query` is "", or begins with a question mark."""
    choice = _choice(visit)
    return visit.page(template, filters=dict(choice.pairs), query=choice.url(), **context)


def _choice(visit: Visit) -> Choice:
    return Choice.of("", visit.fields.items(), FILTERS)


def _chosen(visit: Visit) -> Chosen:
    wanted = _choice(visit).wanted()
    return Chosen(tenant=wanted.tenant, tags=wanted.tags)


def _redrive_options(visit: Visit) -> dict[str, Any]:
    return {
        "forget": visit.fields.get("forget", "").strip() or (),
        "accept_divergence": "accept_divergence" in visit.fields,
        "budget": dict(_budget(one) for one in visit.fields.get("budget", "").split(",") if one.strip()),
    }


def _budget(text: str) -> tuple[str, int | float | str]:
    name, _, number = (part.strip() for part in text.rpartition("="))
    if not (name and number):
        raise InvalidInput(f"A budget is {text.strip()!r:.60}. Write its name and value, as in cents=500.")
    return name, to_number(number)


VIEWS: dict[str, View] = {
    "GET /dead-letters": dead_letters,
    "GET /dead-letters/{group}": group,
    "GET /dead-letters/{group}/redrive": confirm_group_redrive,
    "POST /dead-letters/{group}/redrive": redrive_group,
    "GET /dead-letters/{group}/redriven": redriven,
    "GET /runs/{run}/redrive": confirm_redrive,
    "POST /runs/{run}/redrive": redrive,
}
