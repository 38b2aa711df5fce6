"""Decides which control stands for each part of a schema. What no control can express is typed as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal

from runner.execution.values.objects import SECRET_MASK

MOST_CONTROLS = 300  # shared definitions can make a short schema stand for millions
DEEPEST = 8

MISSING: Final[Any] = object()

Kind = Literal[
    "text", "integer", "number", "decimal", "datetime", "choice", "choices", "group", "tuple", "list", "json"
]
Schema = Mapping[str, Any]


@dataclass(frozen=True)
class Shape:
    kind: Kind
    schema: Schema  # with its reference resolved, and without its null
    label: str = ""
    required: bool = True
    nullable: bool = False
    options: Mapping[str, str] = field(default_factory=dict)  # of a choice: labels by the JSON of their values
    members: Mapping[str, "Shape"] = field(default_factory=dict)  # of a group or tuple
    item: "Shape | None" = None  # of a list

    @property
    def secret(self) -> bool:
        return self.schema.get("format") == "password"

    @property
    def default(self) -> Any:
        """A schema has only a mask in place of a secret. A default that holds a mask is hidden, or it would be sent."""
        default = self.schema.get("default", MISSING)
        return MISSING if self.secret or SECRET_MASK in str(default) else default

    @property
    def may_be_absent(self) -> bool:
        """Whether a blank control means no value, and not an empty one. A default is shown, and can be cleared."""
        return self.nullable or (not self.required and self.default in (MISSING, None))

    @property
    def blank(self) -> Any:
        """What a blank control stands for: None, or `MISSING` to leave the field out."""
        return None if self.nullable and (self.required or self.default not in (MISSING, None)) else MISSING


def shape_of(schema: Schema) -> Shape:
    return _Reader(schema.get("$defs", {})).read(schema, ())


class _Reader:
    def __init__(self, definitions: Mapping[str, Schema]) -> None:
        self._definitions = definitions
        self._controls = 0

    def read(self, given: Any, around: tuple[str, ...]) -> Shape:
        """`around` has the `$ref` of each enclosing part, or "", to notice a type that contains itself."""
        self._controls += 1
        schema, reference = self._resolve(given)
        union = [self._resolve(member) for member in schema.get("anyOf", ())]
        members = [(member, named) for member, named in union if member.get("type") != "null"]
        nullable = len(members) < len(union)
        outer = {word: part for word, part in schema.items() if word != "anyOf"}
        if len(members) == 1:
            schema, reference = {**members[0][0], **outer}, members[0][1] or reference
        elif [(one.get("type"), one.get("format")) for one, _ in members] == [("number", None), ("string", "decimal")]:
            return Shape("decimal", {**members[0][0], **outer}, nullable=nullable)
        elif members and all(_values(member) for member, _ in members):
            schema = {**outer, "enum": [value for member, _ in members for value in _values(member)]}

        if (reference and reference in around) or len(around) > DEEPEST or self._controls > MOST_CONTROLS:
            return Shape("json", schema, nullable=nullable)
        shape = self._read_resolved(schema, (*around, reference))
        return replace(shape, nullable=nullable or shape.nullable)

    def _read_resolved(self, schema: Schema, around: tuple[str, ...]) -> Shape:
        if values := _values(schema):
            return Shape("choice", schema, nullable=None in values, options=_options(values))
        if schema.keys() & {"anyOf", "oneOf", "allOf", "$ref", "patternProperties"}:
            return Shape("json", schema)
        match schema.get("type"):
            case "string":
                return Shape("datetime" if schema.get("format") == "date-time" else "text", schema)
            case "integer" | "number" as kind:
                return Shape(kind, schema)
            case "object" if schema.get("properties"):
                members = {name: self._member(schema, name, around) for name in schema["properties"]}
                return Shape("group", schema, members=members)
            case "array" if (parts := schema.get("prefixItems")) and schema.get("maxItems") == len(parts):
                items = {
                    str(at): replace(self.read(one, around), label=f"Item {at + 1}") for at, one in enumerate(parts)
                }
                return Shape("tuple", schema, members=items)
            case "array" if schema.get("items") and "prefixItems" not in schema:
                item = self.read(schema["items"], around)
                if item.kind == "choice" and schema.get("uniqueItems") and not item.nullable:
                    return Shape("choices", schema, options=item.options)
                return Shape("list", schema, item=item)
        return Shape("json", schema)

    def _member(self, parent: Schema, name: str, around: tuple[str, ...]) -> Shape:
        given = parent["properties"][name]
        # The title of a definition is the name of a class, so only the field's own will do.
        title = given.get("title") if isinstance(given, Mapping) else None
        label = str(title or name.replace("_", " ").strip().title() or repr(name))
        return replace(self.read(given, around), label=label, required=name in parent.get("required", ()))

    def _resolve(self, schema: Any) -> tuple[Schema, str]:
        if not isinstance(schema, Mapping):  # `true` is a schema too
            return {}, ""
        reference = str(schema.get("$ref", ""))
        if (defined := self._definitions.get(reference.removeprefix("#/$defs/"))) is None:
            return schema, ""
        return {**defined, **{word: part for word, part in schema.items() if word != "$ref"}}, reference


def _values(schema: Schema) -> list[Any]:
    """All the values that a schema allows, if it lists them."""
    if "const" in schema:
        return [schema["const"]]
    return list(schema.get("enum") or ([True, False] if schema.get("type") == "boolean" else []))


def _options(values: list[Any]) -> dict[str, str]:
    values = [value for value in values if value is not None]
    if all(isinstance(value, bool) for value in values):
        return {json.dumps(value): "Yes" if value else "No" for value in values}
    # Among other values text keeps its quotes, so that "1" and 1 differ.
    bare = all(isinstance(value, str) and value.strip() for value in values)
    return {json.dumps(value): value if bare else json.dumps(value, ensure_ascii=False) for value in values}
