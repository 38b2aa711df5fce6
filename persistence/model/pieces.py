"""Stores a step's long arguments as what they add to an earlier step's.

A chat that gives its history to each step would otherwise store it again at every turn. Arguments that have much in
common with earlier ones go into a *piece*, and their entry only names it. A piece holds the whole JSON of the
arguments, or a delta to another piece.

A piece is named by a digest of the whole text, and goes only when its run goes. Entries depend on pieces, never on
other entries, so any entry can be dropped or rewritten. Pieces are fields of the journal, shaped as entries, because
that is what a client of format 1 can skip, and removes when it purges the run.
"""

import json
import re
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from persistence.model.deltas import Delta, common_length, delta_between
from persistence.model.digests import digest_of_json
from persistence.model.entries import Entry, compact

PREFIX = "~"  # of a piece's field; scan_hash.lua knows it too
LONG_CHARACTERS = 1024  # shorter arguments stay in their entry
RECENT_TEXTS = 256  # so many histories can grow side by side
RECENT_CHARACTERS = 32 * 1024 * 1024

_BASE = re.compile(r'\["([^"]+)"')  # at the start of a piece

LOST = {"(lost)": "The store no longer has these arguments."}


class Text(NamedTuple):
    """Long arguments that the run has used lately."""

    json: str
    piece: str | None  # None if they are in their entry
    caller: object = None  # the step and its place
    arguments: object = None  # the very dict, by which the further entries of one call are recognised


class InPiece(NamedTuple):
    """Stands for an entry's arguments until they are read."""

    pieces: "Pieces"
    piece: str

    def __call__(self) -> dict[str, Any]:
        text = self.pieces.text(self.piece)
        return dict(json.loads(text) if text else LOST)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self(),)


class Pieces:
    """The pieces of one run. Safe to share between threads."""

    def __init__(self) -> None:
        self._stored: dict[str, str] = {}  # by field: a line of JSON with the base and the copies, then the added text
        self._intact: set[str] = set()  # the pieces whose chains of bases are known to be complete
        self._recent: list[Text] = []  # oldest first
        self._earlier: list[Entry] = []  # earlier attempts' entries, unread until there are long arguments to compare
        self._lock = threading.Lock()

    @staticmethod
    def after(entries: list[Entry]) -> "Pieces":
        """The pieces that these stored entries, oldest first, were read with. New arguments can build on theirs."""
        pieces = next((vars(entry)["arguments"].pieces for entry in entries if entry.piece), None) or Pieces()
        pieces._earlier = entries
        return pieces

    def add(self, piece: Entry) -> None:
        self._stored[piece.step_key] = piece.value

    def lacks(self, named: Iterable[str]) -> bool:
        """Whether one of the `named` pieces, or the base of any piece, is not here."""
        bases = (found[1] for value in self._stored.values() if (found := _BASE.match(value)))
        return any(piece not in self._stored for piece in (*named, *bases))

    def attach(self, entry: Entry) -> Entry:
        """A stored entry, made to give its whole arguments."""
        return entry.but(arguments=InPiece(self, entry.piece)) if entry.piece else entry

    def text(self, piece: str) -> str | None:
        """None if a piece is damaged, or a failover has lost one."""
        with self._lock:
            return self._assemble(piece)

    def share(self, entry: Entry) -> tuple[Entry, Entry | None]:
        """`entry` as it is to be stored, and the new piece, if any, that must be stored with it or before it."""
        if entry.piece or not (arguments := entry.arguments):
            return entry, None
        known = next((one for one in self._recent[::-1] if one.arguments is arguments), None) if self._recent else None
        new = None
        if known is None:
            if len(text := compact(arguments)) < LONG_CHARACTERS:
                return entry, None
            with self._lock:
                self._recall_earlier()
                known, new = self._place(Text(text, None, _caller(entry), arguments))
        return self.attach(entry.but(piece=known.piece)), new

    def _place(self, text: Text) -> tuple[Text, Entry | None]:
        piece, new = PREFIX + digest_of_json(text.json), None
        if piece in self._intact:
            self._remember(text := text._replace(piece=piece))
            return text, None
        deltas = [(base, delta_between(base.json, text.json)) for base in self._likely_bases(text)]
        base, delta = min(deltas, key=_cost, default=(None, None))
        if base is None or delta is None or delta.size > len(text.json) - LONG_CHARACTERS // 2:
            self._remember(text)  # it stays in its entry, where a client of format 1 can read it
            return text, None
        # A delta's base must be a piece. If the base is still in its entry, store this text whole, to start a chain.
        stored = delta if base.piece else Delta([], text.json)
        value = f"{compact([base.piece, stored.copies])}\n{stored.added}"
        new = Entry("", piece, "piece", "completed", {}, "", (), 0, value=value)
        self.add(new)
        self._intact.add(piece)
        self._remember(text := text._replace(piece=piece), base, delta)
        return text, new

    def _likely_bases(self, text: Text) -> list[Text]:
        """The latest text, the latest of the same caller, and the one that begins most alike."""
        newest_first = self._recent[::-1]
        if len(newest_first) <= 3:
            return newest_first
        same_caller = next((one for one in newest_first if one.caller == text.caller), newest_first[0])
        alike = max(newest_first, key=lambda one: common_length(one.json, 0, text.json, 0))
        return list({id(one): one for one in (alike, same_caller, newest_first[0])}.values())

    def _remember(self, text: Text, base: Text | None = None, delta: Delta | None = None) -> None:
        if base and delta and _supersedes(text, base, delta):
            self._recent = [one for one in self._recent if one is not base]
        recent = [*(one for one in self._recent if one.json != text.json), text][-RECENT_TEXTS:]
        size = sum(len(one.json) for one in recent)
        while size > RECENT_CHARACTERS and len(recent) > 1:
            size -= len(recent.pop(0).json)
        self._recent = recent

    def _recall_earlier(self) -> None:
        earlier, self._earlier = self._earlier, []
        for entry in earlier:
            text = self._assemble(entry.piece) if entry.piece else compact(entry.arguments)
            if text and len(text) >= LONG_CHARACTERS:
                self._remember(Text(text, entry.piece, _caller(entry)))

    def _assemble(self, piece: str) -> str | None:
        """Apply the deltas from the nearest text that is at hand. Reading in order so takes one delta a step."""
        at_hand = {one.piece: one for one in self._recent if one.piece}
        if piece in at_hand:
            return at_hand[piece].json
        chain: dict[str, Delta] = {}
        link: str | None = piece
        try:
            while link is not None and link not in at_hand:
                if link in chain:
                    return None
                head, _, added = self._stored[link].partition("\n")
                below, copies = json.loads(head)
                chain[link], link = Delta(copies, added), below
            base = at_hand[link] if link else None
            text, waypoints = base.json if base else "", []
            for distance, (link, delta) in reversed(list(enumerate(chain.items()))):
                text = delta.apply(text)
                if distance.bit_count() == 1:  # texts kept 1, 2, 4... links back make reading backwards quick too
                    waypoints.append(Text(text, link))
        except (KeyError, ValueError, TypeError):
            return None
        if PREFIX + digest_of_json(text) != piece:
            return None
        self._intact.update(chain)
        for waypoint in waypoints:
            self._remember(waypoint)
        self._remember(Text(text, piece), base, chain[piece] if len(chain) == 1 else None)
        return text


def _caller(entry: Entry) -> object:
    return entry.name, entry.trail


def _cost(choice: tuple[Text, Delta]) -> int:
    """Of two bases that are about as good, one that is a piece spares storing the text whole."""
    base, delta = choice
    return delta.size + (0 if base.piece else LONG_CHARACTERS)


def _supersedes(text: Text, base: Text, delta: Delta) -> bool:
    """Whether `base` is no longer worth keeping to compare with, since `text` has nearly all of it."""
    left_out = len(base.json) - sum(length for _, _, length in delta.copies)
    return left_out < (len(base.json) // 8 if text.caller and text.caller == base.caller else LONG_CHARACTERS // 8)
