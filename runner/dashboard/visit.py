"""One request as a view sees it, and the ways to answer it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from persistence.errors import Conflict, InvalidInput, NoStore, RunNotFound, StoreUnavailable
from persistence.model.records import Overview
from runner.client.client import Client
from runner.dashboard import cookies
from runner.dashboard.guard import allow_framing
from runner.dashboard.rendering import templates

_STATUS_CODES = {InvalidInput: 400, RunNotFound: 404, Conflict: 409, StoreUnavailable: 503}


@dataclass
class Visit:
    """`fields` are those of the form, or else of the query. `refusal` is shown above the page that was posted from."""

    client: Client
    request: Request
    fields: Mapping[str, str]
    refusal: Exception | None = None
    gap: str = ""  # says which shards' runs the page lacks

    def note_gap(self, message: str) -> None:
        self.gap = message

    def __getitem__(self, name: str) -> str:
        """A parameter of the URL's path."""
        return str(self.request.path_params[name])

    @cached_property
    def status(self) -> Overview:
        return self.client.status()

    @property
    def typed_name(self) -> str:
        return self.fields.get("by", "").strip() if self.request.method == "POST" else ""

    @property
    def by(self) -> str:
        """The operator's name, or "". Never the system user of the server, who need not be at the browser."""
        return self.typed_name or cookies.remembered_name(self.request) or str(self.request.user)

    @property
    def audit(self) -> dict[str, Any]:
        return {"by": self.by, "note": self.fields.get("note") or None}

    def moment(self, name: str) -> datetime | None:
        if not (text := self.fields.get(name)):
            return None
        try:
            return datetime.fromisoformat(text).astimezone(UTC)
        except (ValueError, OverflowError):
            raise InvalidInput(f"{name} is {text!r:.60}, which is no ISO time.") from None

    def page(self, template: str, problem: Exception | None = None, **context: Any) -> Response:
        """`problem` is an error that the template shows in place of some of its content."""
        code = _status_code(self.refusal or problem)
        return self.render(template, code, dead_letters=self.status.dead_letters, problem=problem, **context)

    def frame(self, template: str, problem: Exception | None = None, **context: Any) -> Response:
        """A page for an iframe in one of our own pages. It has no navigation, and so does not read the status."""
        return allow_framing(self.render(template, _status_code(problem), problem=problem, **context))

    def error(self, error: Exception) -> Response:
        """The error page. It reads nothing from the store, which may be what failed."""
        code = _status_code(error)
        if isinstance(error, NoStore):
            return self.render("welcome", code if self.request.method == "POST" else 200)
        response = self.render("error", code, error=error, code=code)
        response.headers.update(getattr(error, "headers", None) or {})
        return response

    def go_to(self, path: str, **query: str) -> Response:
        return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)

    def done(self, message: str, path: str, **query: str) -> Response:
        """Go to a page, which says once what has been done."""
        response = self.go_to(path, **query)
        cookies.leave_banner(self.request, response, message)
        return response

    @property
    def notice(self) -> str:
        return cookies.banner(self.request)

    def render(self, template: str, status_code: int, **context: Any) -> Response:
        """Unlike `page`, this reads nothing from the store."""
        response = HTMLResponse(templates.get_template(f"{template}.html").render(visit=self, **context), status_code)
        if self.notice:
            cookies.drop_banner(self.request, response)
        return response


View = Callable[[Visit], Response]


def _status_code(error: Exception | None) -> int:
    if error is None:
        return 200
    if isinstance(error, HTTPException):
        return error.status_code
    return next((code for kind, code in _STATUS_CODES.items() if isinstance(error, kind)), 500)
