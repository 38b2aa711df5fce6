"""What is left of an error's HTTP `response` on replay: the parts that an `except` clause looks at."""

import json
from http.client import HTTPMessage
from typing import Any

from recovery.replies import attribute, content_of, headers_of


def flatten_response(error: BaseException) -> dict[str, Any] | None:
    response = vars(error).get("response")
    if not isinstance(status := attribute(response, "status_code"), int):
        return None
    headers = {name: value for name, value in headers_of(response).items() if name != "set-cookie"}
    return {"status_code": status, "headers": headers, "text": content_of(response).decode(errors="replace")}


class ReplayedResponse:
    def __init__(self, status_code: int, headers: dict[str, str], text: str) -> None:
        self.status_code, self.text = status_code, text
        self.content = self._content = text.encode()
        self.headers = HTTPMessage()  # which ignores the case of a name
        for name, value in headers.items():
            self.headers[name] = value

    def json(self) -> Any:
        return json.loads(self.text)
