"""A question's form as a page shows it: each control with its draft, its hints and its problems."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from persistence.model.records import Request
from runner.client.answers import Misfit, Problem
from runner.dashboard.answering.drafts import MOST_ITEMS, ROOT, Draft, draft_of, edited, items_in, name_of, posted
from runner.dashboard.answering.reading import BOUNDS
from runner.dashboard.answering.shapes import MISSING, Shape, shape_of
from runner.display import descriptions

# A browser empties a date or time picker whose text does not match these patterns, so such text gets a plain input.
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d)?"
_PICKERS = {"date": ("date", _DATE), "time": ("time", _TIME), "date-time": ("datetime-local", f"{_DATE}T{_TIME}")}
_FORMATS = {"duration": "a duration, such as PT90M or P3D", "uri": "a URL", "uuid": "a UUID"}
_FORMATS |= {"email": "an email address", "base64": "base64", "base64url": "base64"}
_KINDS = {"integer": "a whole number", "number": "a number", "decimal": "a decimal number"}
_SIZES = (("minLength", "at least", "character"), ("maxLength", "at most", "character"))
_COUNTS = (("minItems", "at least", "item"), ("maxItems", "at most", "item"))


@dataclass
class Control:
    shape: Shape
    name: str
    draft: Draft
    definitions: Mapping[str, Any]
    parts: dict[str, "Control"]  # by member, or by the position of an item
    problems: list[str] = field(default_factory=list)
    focused: bool = False

    @property
    def text(self) -> str:
        return self.draft.get(f"{self.name}:json" if self.shape.kind == "json" else self.name, "")

    def says(self, what: str | int) -> str:
        """The draft's text for a suffix of this control's name, such as `:zone`. `drafts` lists the suffixes."""
        return self.draft.get(f"{self.name}:{what}", "")

    @property
    def input_type(self) -> str:
        """The type of the control's <input>, or "" for text that may have line breaks."""
        form = self.shape.schema.get("format")
        if picker := _PICKERS.get(str(form)):
            return picker[0] if re.fullmatch(f"({picker[1]})?", self.text) else "text"
        if self.shape.secret:
            return "password"
        return "" if self.shape.kind == "text" and not form else "text"

    @property
    def zones(self) -> dict[str, str]:
        aware = self.shape.schema.get("x-aware")
        zones = {} if aware is False else {"local": "Server's time zone", "Z": "UTC"}
        zones |= {} if aware else {"none": "No time zone"}
        chosen = self.says("zone")
        return zones if not chosen or chosen in zones else {**zones, chosen: f"UTC{chosen}"}

    @property
    def is_full(self) -> bool:
        return len(self.parts) >= min(int(self.shape.schema.get("maxItems", MOST_ITEMS)), MOST_ITEMS)

    @property
    def hint(self) -> str:
        schema = self.shape.schema
        facts = [_KINDS.get(self.shape.kind) or _FORMATS.get(str(schema.get("format")), "")]
        facts += (f"{words} {schema[word]}" for word, (words, _) in BOUNDS.items() if word in schema)
        facts += [f"a multiple of {schema['multipleOf']}"] if "multipleOf" in schema else []
        for word, words, noun in () if self.shape.kind == "tuple" else (*_SIZES, *_COUNTS):
            facts += [f"{words} {descriptions.count(schema[word], noun)}"] if word in schema else []
        facts += [f"matching {schema['pattern']}"] if "pattern" in schema else []
        if self.shape.kind in _KINDS and self.shape.default is not MISSING and not self.shape.may_be_absent:
            facts.append(f"by default {self.shape.default}")
        if self.shape.kind == "json":
            facts.append(f"as JSON: {descriptions.expected(schema, self.definitions):.400}")
        hint = ", ".join(filter(None, facts))
        return hint[:1].upper() + hint[1:]

    def walk(self) -> Iterator["Control"]:
        yield self
        for part in self.parts.values():
            yield from part.walk()

    def nearest(self, path: Sequence[str | int]) -> tuple["Control", str]:
        """The innermost control on this path, and the rest of the path."""
        if path and (part := self.parts.get(str(path[0]))):
            return part.nearest(path[1:])
        return self, ".".join(map(str, path))


def answer_form(request: Request, fields: Mapping[str, str], refusal: Exception | None) -> Control:
    """`fields` and `refusal` come from a post of this form. With no post, the form shows the last refused answer."""
    schema, refused = request.schema or {}, request.details.get("refused", {})
    shape, focus = shape_of(schema), ""
    problems = refusal.problems if isinstance(refusal, Misfit) else [Problem((), str(refusal))] if refusal else []
    if not fields:
        draft = draft_of(shape, refused.get("answer", MISSING))
        problems = [Problem(one["path"], one["message"]) for one in refused.get("fields", ())]
    elif "edit" in fields and not refusal:
        draft, focus = edited(shape, posted(fields), fields["edit"])
    else:
        draft = posted(fields)

    form = _control(replace(shape, label="Your answer"), ROOT, draft, schema.get("$defs", {}))
    for problem in problems:
        control, rest = form.nearest(problem.path)
        control.problems.append(f"{rest}: {problem.message}" if rest else _sentence(problem.message))
    if fields:
        _focus(form, focus)
    return form


def _control(shape: Shape, name: str, draft: Draft, definitions: Mapping[str, Any]) -> Control:
    if draft.get(f"{name}:json"):
        shape = replace(shape, kind="json", members={}, item=None)
    parts = {key: _control(inner, name_of(name, key), draft, definitions) for key, inner in shape.members.items()}
    if shape.item:
        for at, item in enumerate(items_in(draft, name)):
            parts[str(at)] = _control(replace(shape.item, label=f"Item {at + 1}"), item, draft, definitions)
    return Control(shape, name, draft, definitions, parts)


def _focus(form: Control, name: str) -> None:
    """The focus also scrolls a long page to the form: to the part that was changed, or else to the first problem."""
    target = next((one for one in form.walk() if (one.name == name if name else one.problems)), form)
    while target.shape.members and not target.shape.may_be_absent:
        target = next(iter(target.parts.values()))
    target.focused = True


def _sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:].rstrip('.')}."
