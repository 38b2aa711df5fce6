"""What is left of an error's HTTP `response` on replay: the parts that an `except` clause looks at."""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from http.client import HTTPMessage
from typing import Any

from recovery.classify.attributes import attribute, content_of, headers_of


def flatten_response(error: BaseException) -> dict[str, Any] | None:
    response = vars(error).get("response")
    if not isinstance(status := attribute(response, "status_code"), int):
        return None
    headers = {name: value for name, value in headers_of(response).items() if name != "set-cookie"}
    content, encoding = content_of(response), attribute(response, "encoding")
    flat = {"status_code": status, "headers": headers, "text": content.decode(errors="replace")}
    with suppress(LookupError, TypeError):
        flat["text"] = content.decode(encoding, errors="replace")  # type: ignore[arg-type]
    if str(flat["text"]).encode(errors="replace") != content:
        flat["base64"] = b64encode(content).decode()
    with suppress(Exception):
        flat["truth"] = bool(response)  # a response of `requests` is false if its status is an error
    return flat


class ReplayedResponse:
    def __init__(
        self, status_code: int, headers: dict[str, str], text: str, base64: str | None = None, truth: bool = True
    ) -> None:
        self.status_code, self.text, self._truth = status_code, text, truth
        # `content_of` reads `_content`, if this error is journaled again.
        self.content = self._content = text.encode() if base64 is None else b64decode(base64)
        self.headers = HTTPMessage()  # a mapping that ignores the case of a header's name
        for name, value in headers.items():
            self.headers[name] = value

    def __bool__(self) -> bool:
        return self._truth

    def json(self) -> Any:
        return json.loads(self.text)
