"""Between Python values and the text that is stored for them. Nothing is ever pickled.

Plain data is stored as plain JSON where validating that gives it back. Any other annotated value is stored in the
*exact form*, which `packing` describes. Plain JSON may also come from a person or an older release, and is validated
when it is loaded. The exact form is checked against the annotation only if a deploy has changed that.
"""

import inspect
import json
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from types import NoneType, SimpleNamespace
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError

from persistence.errors import InvalidInput
from persistence.model import payload
from runner.execution.callables import underlying
from runner.execution.values.classes import Classes
from runner.execution.values.drawn import can_draw
from runner.execution.values.fitting import convert, explain, fit, fits
from runner.execution.values.hooks import nodes, runs_code
from runner.execution.values.json_schemas import SchemaForForms
from runner.execution.values.leaves import SCALARS
from runner.execution.values.migration import DRAWN, REVALIDATED, altered
from runner.execution.values.objects import alike
from runner.execution.values.packing import Packed, Packer, Unpackable
from runner.execution.values.shapes import ANY, JSON_CONFIG, Unfit, shape_of
from runner.execution.values.shortcut import Shortcut
from runner.execution.values.unpacking import unpack

Warn = Callable[[str], object]

# The exact form is JSON too. No other JSON that Runner writes has a space before a colon, so users' data is never
# mistaken for it.
_EXACT = '{"exact" :'
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_LONGEST_SHORT_SCHEMA = 4096
_REMEDY = "Use a model, a dataclass or plain data."
_IMPORT_REMEDY = "Import it at the top of the module, and not only under TYPE_CHECKING."
_TYPED_DICT_REMEDY = "Before Python 3.12, import TypedDict from typing_extensions."
_PLAIN_TYPES = {"any", "none", "bool", "int", "float", "str", "literal", "list", "dict", "nullable", "union"}
_PLAIN_TYPES |= {"typed-dict", "typed-dict-field"}


class _TooLarge(Unpackable):
    def __init__(self, packed: bytes) -> None:
        super().__init__("more than its exact form has room for")
        self.packed = packed


def ignore(warning: str) -> None:
    pass


def is_exact(text: str) -> bool:
    return text.startswith(_EXACT)


class Codec:
    """Stores values of one type. `what` names them in errors and warnings."""

    def __init__(self, annotation: Any, what: str) -> None:
        self._what = what
        try:
            # In a list, since a model or dataclass at the top would refuse the config.
            self._adapter = TypeAdapter(list[annotation], config=JSON_CONFIG)
        except PydanticUserError as error:
            remedy = _TYPED_DICT_REMEDY if error.code == "typed-dict-version" else _REMEDY
            raise TypeError(f"{what} has the type {annotation}, which cannot be stored as JSON. {remedy}") from None
        self._shape = shape = shape_of(annotation)
        self._classes = Classes(lambda: [shape])
        self._shortcuts = {exact: Shortcut(shape, self._classes, exact=exact) for exact in (False, True)}
        admitted = {form.cls for form in shape.forms} - {NoneType}
        self._scalar = annotation if any(annotation is cls for cls in (int, str, bool, NoneType)) else None
        self._untyped = admitted == {object} and not shape.converts

    @classmethod
    def for_result(cls, fn: Callable[..., Any], what: str) -> "Codec":
        return cls(resolve(fn, inspect.signature(fn).return_annotation, what), what)

    def check_complete(self) -> None:
        """Raise if the type refers to a class that does not exist. Otherwise the first value would show that."""
        try:
            self._adapter.rebuild()
        except PydanticUndefinedAnnotation as error:
            raise NameError(
                f"{self._what} has a type that cannot be found: {error.message}. {_IMPORT_REMEDY}"
            ) from None

    def store(self, value: Any, warn: Warn = ignore, *, exact: bool = True) -> tuple[str, Any]:
        """The text to store, and the value that it will come back as.

        Unless `exact`, the parts whose type the annotation leaves open become plain JSON, as in the first release.
        """
        if self._untyped:
            text = self._dump(value)
            return text, self._validate(text)
        if type(value) is self._scalar and (type(value) is not str or value.isascii()):
            return payload.encode(value, self._what), value
        if self._keeps_plain_data and _is_plain_json(value):
            try:
                text = payload.encode(value, self._what)
                if (again := self._validate(text)) == value:
                    return text, again
            except InvalidInput:
                pass  # the exact form may still hold the value, as it does NaN
        try:
            if quick := self._shortcuts[exact].pack_and_copy(value):
                return self._text(quick[0]), quick[1]
            if isinstance(value, Iterator):
                value = list(value)
            fitted, repairs = fit(value, self._shape, exact=exact)
            return self._store_exact(fitted, Packer(self._classes, repairs=repairs, may_drain=True), warn)
        except Unfit as error:
            raise self._unfit(error) from None
        except RecursionError:
            raise payload.too_deep(self._what) from None
        except Unpackable as obstacle:
            return self._store_inexact(value, obstacle, warn)

    def store_plain(self, value: Any) -> str:
        """The JSON that pydantic writes for a value, for others to read. Secrets are masked in it."""
        text = self._dump(value)
        if not self._untyped:
            try:
                self._validate(text)
            except InvalidInput:
                # A value that is of its type is accepted: only its JSON lacks something, such as an excluded field.
                if not self._is_of_its_type(value):
                    raise
        return text

    def load(self, text: str, warn: Warn = ignore) -> Any:
        if not text.startswith(_EXACT):
            return self._validate(text)
        stored = payload.parse(text, self._what)
        return self._unpack(stored["exact"], stored.get("type"), warn)

    def settle(self, text: str, warn: Warn = ignore, *, from_person: bool = True) -> tuple[str | None, Any]:
        """Load `text`. If loading it again might give another value, also return exact text to store in its place.

        That is so if validators run on a person's answer, or if a default factory has filled a field that a deploy
        added.
        """
        losses: list[str] = []
        value, exact = self.load(text, losses.append), None
        was_validated = not text.endswith(self._ending)
        unsettled = losses or (was_validated and (self._runs_code if from_person else self._can_draw))
        if unsettled and all(loss.endswith(DRAWN) for loss in losses):
            with suppress(Unpackable, InvalidInput):
                new_losses: list[str] = []
                new_text, again = self._store_exact(value, Packer(self._classes), new_losses.append)
                if not new_losses:
                    exact, value, losses = new_text, again, []
        for loss in losses:
            warn(loss)
        return exact, value

    def schema(self) -> dict[str, Any]:
        of_list = self._adapter.json_schema(schema_generator=SchemaForForms)
        return {**of_list["items"], **({"$defs": of_list["$defs"]} if "$defs" in of_list else {})}

    @cached_property
    def short_schema(self) -> str:
        """`schema` as JSON that is short enough to go with every call. Of a large type, it has only the outer level."""
        if self._untyped:
            return "{}"
        try:
            schema = self.schema()
            if len(text := _encode(schema)) <= _LONGEST_SHORT_SCHEMA:
                return text
            outer = schema.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)
            text = _encode({word: outer[word] for word in ("type", "required") if word in outer})
        except Exception:  # not every type has a schema, and a type's own code may make it
            return "{}"
        return text if len(text) <= _LONGEST_SHORT_SCHEMA else "{}"

    def _store_exact(self, value: Any, packer: Packer, warn: Warn) -> tuple[str, Any]:
        try:
            packed = packer.pack(value)
            text = self._text(self._written(packed))
        except Unpackable as obstacle:
            if packer.drained:  # the value's iterators cannot be read a second time
                raise InvalidInput(f"{self._what} cannot be stored as JSON: it holds {obstacle}.") from None
            raise
        except ValidationError as error:  # raised by an iterator that validates its items as they are read
            raise self._unfit(explain(error)) from None
        return text, self._unpack(packed, self._shape.digest, warn)

    def _written(self, packed: Packed) -> bytes:
        try:
            return _encode(packed).encode()
        except ValueError as error:
            raise InvalidInput(f"{self._what} cannot be stored as JSON: {error}.") from None

    def _text(self, packed: bytes) -> str:
        if len(_EXACT) + len(packed) + len(self._ending) > payload.MAX_BYTES:
            raise _TooLarge(packed)
        return f"{_EXACT}{packed.decode()}{self._ending}"

    def _store_inexact(self, value: Any, obstacle: Unpackable, warn: Warn) -> tuple[str, Any]:
        """Store a value that has no exact form as pydantic writes it, with a warning for each pass if it changes."""
        text = self._dump(value)
        try:
            again = self._validate(text)
        except InvalidInput:  # its JSON lacks something, such as an excluded field
            if isinstance(obstacle, _TooLarge):
                raise payload.too_large(self._what) from None
            raise
        if not self._is_unchanged(again, value, obstacle):
            loss = f"holds {obstacle}, so it is stored as plain JSON and comes back changed. Return plainer data."
            warn(f"{self._what} {loss}")
            marked = f'{_EXACT}{{"json":{text},"losses":{_encode([loss])}}}}}'
            text = marked if len(marked.encode()) <= payload.MAX_BYTES else text
        return text, again

    def _is_unchanged(self, again: Any, value: Any, obstacle: Unpackable) -> bool:
        if isinstance(obstacle, _TooLarge) and (quick := self._shortcuts[True].pack_and_copy(again)):
            return quick[0] == obstacle.packed  # much faster, for so large a value
        return alike(again, value)

    def _unpack(self, packed: Packed | Any, type_digest: str | None, warn: Warn) -> Any:
        try:
            if "json" in packed:
                value, losses = self._validate(_encode(packed["json"])), packed["losses"]  # type: ignore[typeddict-item]
            else:
                value, losses = unpack(packed, self._classes)
                if type_digest != self._shape.digest:
                    stored, value = value, self._refit(value)
                    if not self._untyped and altered(stored, value):
                        losses.append(f"has another type, {REVALIDATED}")
        except InvalidInput:
            raise
        except RecursionError:
            raise payload.too_deep(self._what) from None
        except (Unfit, ValueError, TypeError, LookupError, AttributeError) as error:
            raise self._unfit(error) from None
        for loss in losses:
            warn(f"{self._what} {loss}")
        return value

    def _refit(self, value: Any) -> Any:
        """Convert a value that was stored under another annotation to this one."""
        if self._untyped:
            return ANY.dump(value)
        return value if fits(value, self._shape) else convert(value, self._shape, by_name=True)

    def _dump(self, value: Any) -> str:
        try:
            dumped = self._adapter.dump_python([value], mode="json", by_alias=True, round_trip=True, warnings=False)
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"{self._what} cannot be stored as JSON: {str(error).rstrip('.')}. {_REMEDY}") from None
        return payload.encode(dumped[0], self._what)

    def _validate(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(f"[{text}]")[0]
        except ValidationError as error:
            raise self._unfit(explain(error, skip=1)) from None

    def _is_of_its_type(self, value: Any) -> bool:
        with suppress(Unfit):
            return not isinstance(value, Iterator) and fit(value, self._shape)[0] is value
        return False

    def _unfit(self, problem: object) -> InvalidInput:
        return InvalidInput(f"{self._what} does not fit its type: {problem}.")

    @cached_property
    def _keeps_plain_data(self) -> bool:
        """Whether validation runs no code, and plain data that comes back equal also comes back of the same types."""
        types = {node["type"] for node in nodes(self._adapter.core_schema)}
        return types <= _PLAIN_TYPES and not ("union" in types and types & {"typed-dict", "literal"})

    @cached_property
    def _ending(self) -> str:
        """How a text in the exact form ends, if it was stored under this annotation."""
        return f',"type":"{self._shape.digest}"}}'

    @cached_property
    def _can_draw(self) -> bool:
        return can_draw(self._shape)

    @cached_property
    def _runs_code(self) -> bool:
        return runs_code(self._adapter.core_schema)


def codec_for(annotation: Any, what: str) -> Codec:
    """A cached codec, for calls like `receive(topic, type)`. Building one takes longer than the rest of the call."""
    try:
        hash(annotation)
    except TypeError:
        return Codec(annotation, what)
    return _cached_codec(annotation, repr(annotation), what)


@lru_cache(maxsize=256)
def _cached_codec(annotation: Any, spelling: str, what: str) -> Codec:
    """`spelling` tells apart unions that are equal, but try their members in another order."""
    return Codec(annotation, what)


def resolve(fn: Callable[..., Any], annotation: Any, what: str) -> Any:
    """One of `fn`'s annotations as a type. Only that one, as the others may name what only a type checker imports."""
    if annotation is inspect.Signature.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, getattr(underlying(fn), "__globals__", {}), include_extras=True)["it"]
    except NameError as error:
        raise NameError(f"{what} has a type that cannot be found: {error}. {_IMPORT_REMEDY}") from None


def _is_plain_json(value: Any, depth: int = 0) -> bool:
    """Whether a value is made of JSON's types only."""
    if type(value) is dict:
        for key in value:
            if type(key) is not str:
                return False
        value = value.values()
    elif type(value) is not list:
        return type(value) in SCALARS
    for item in value:
        if type(item) not in SCALARS and not (depth < payload.MAX_NESTING and _is_plain_json(item, depth + 1)):
            return False
    return True
