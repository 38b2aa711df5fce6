"""Gives a form that is posted twice the first post's response, and does its action once.

A double click posts a form twice, and so does a reload of the resulting page. Each form carries a random token
from when it was shown. Posts count as the same if they have one token, one address and the same fields, so a person who
goes back and chooses otherwise is never told that the first choice was their second.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from starlette.responses import Response

TOKEN_FIELD = "once"
MOST_REMEMBERED = 1000


@dataclass
class _Post:
    lock: threading.Lock = field(default_factory=threading.Lock)
    response: Response | None = None


class RecentPosts:
    """The responses to the latest posts, in this process's memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._posts = OrderedDict[bytes, _Post]()

    def once(self, path: str, fields: Mapping[str, str], act: Callable[[], Response]) -> Response:
        if TOKEN_FIELD not in fields or "edit" in fields:  # an edit of a draft stores nothing, and its page is large
            return act()
        post = self._post(hashlib.sha256(ascii((path, sorted(fields.items()))).encode()).digest())
        with post.lock:  # the second half of a double click waits here for the first
            response = post.response or act()
            if response.status_code < 400:  # what was refused, or met a store that was down, may be tried again
                post.response = response
            return response

    def _post(self, digest: bytes) -> _Post:
        with self._lock:
            post = self._posts.setdefault(digest, _Post())
            if len(self._posts) > MOST_REMEMBERED:
                self._posts.popitem(last=False)
            return post
