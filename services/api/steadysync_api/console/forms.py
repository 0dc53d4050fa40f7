"""Values into a form's controls, and what was typed there back into values. The models do the checking."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from starlette.datastructures import ImmutableMultiDict

from steadysync.jsonvalue import Json, Record, as_text, encode
from steadysync_api.console.fields import Field
from steadysync_api.masking import MASK
from steadysync_api.refusal import Refusal

Typed = ImmutableMultiDict[str, str]

_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_DOT = re.compile(r"(?<!\\)\.")
_DEEPEST_NAME = 20


@dataclass(slots=True)
class Form:
    """A form as a page shows it: what is stored, what was typed over it, and what is wrong with that."""

    stored: Record = field(default_factory=dict)
    typed: Typed | None = None
    errors: list[tuple[str, str]] = field(default_factory=list)
    """Messages, each with the dotted path of what it is about."""

    def text(self, field: Field) -> str:
        """What the control shows. A secret that was typed never goes back to the browser; stored ones are masked."""
        if field.kind == "secret":
            return ""
        return self._stored_text(field) if field.holds_secrets else self._typed_text(field)

    def pairs(self, field: Field) -> list[tuple[str, str]]:
        if self.typed is None or f"{field.name}:name" not in self.typed:
            return self._stored_pairs(field)
        rows = zip(self.typed.getlist(f"{field.name}:name"), self.typed.getlist(f"{field.name}:value"), strict=False)
        return [(name.strip(), value.strip()) for name, value in rows if name.strip() or value.strip()]

    def stored_at(self, path: Iterable[str]) -> Json:
        value: Json = self.stored
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def is_stored(self, field: Field) -> bool:
        return self._stored(field) is not None

    def removes(self, field: Field) -> bool:
        """Whether the box that removes the stored secret or group is ticked."""
        return self.typed is not None and f"{field.name}:clear" in self.typed

    def in_use(self, fields: Iterable[Field]) -> bool:
        """Whether any of the fields has an error or a value of its own. Those are never folded away."""
        return any(self.errors_of(one) or self._differs(one) for one in fields)

    def errors_of(self, field: Field) -> list[str]:
        inner = [f"{child.name}." for child in field.children]
        return [
            message
            for path, message in self.errors
            if f"{path}.".startswith(f"{field.name}.") and not f"{path}.".startswith(tuple(inner))
        ]

    def read(self, fields: Iterable[Field]) -> Record:
        """The fields' values, less those left blank. What cannot be read is added to `errors`."""
        values = {one.path[-1]: self._read(one) for one in fields}
        return {key: value for key, value in values.items() if value is not None}

    @contextlib.contextmanager
    def showing_refusals(self) -> Iterator[None]:
        """Turn an action's refusal of what was typed into errors of the form."""
        try:
            yield
        except Refusal as refusal:
            if refusal.status in (401, 403, 404):
                raise
            found = [(".".join(map(str, mistake.path)), mistake.message) for mistake in refusal.errors]
            self.errors += found or [("", refusal.detail)]
            if incomplete := refusal.members.get("incomplete"):
                self.errors.append(("", incomplete))

    def _differs(self, field: Field) -> bool:
        if field.kind == "group":
            return self.in_use(field.children)
        if field.kind in ("pairs", "mapping"):
            return bool(self.pairs(field))
        if field.kind == "secret":
            return self.is_stored(field)
        return self.text(field) not in ("", text_of(field, field.default))

    def _read(self, field: Field) -> Json:
        if field.kind == "group":
            return self._read_group(field)
        if field.kind in ("pairs", "mapping"):
            return self._read_pairs(field)
        if field.kind == "secret":
            # Where nothing was typed, the stored secret's placeholder goes back, which keeps the secret.
            typed = (self.typed or Typed()).get(field.name, "").strip()
            return typed or (None if self.removes(field) else self._stored(field))
        text = self._typed_text(field)
        # A value that the form cannot spell exactly (a comma in a list's item) must survive an edit to its neighbour.
        if text == self._stored_text(field):
            return self._stored(field)
        return self._parse(field, text.strip()) if text.strip() else None

    def _read_group(self, field: Field) -> Json:
        if self.removes(field):
            return None
        values = self.read(field.children)
        # A stored secret's box is always blank, so it alone does not keep a group whose other boxes were emptied.
        incomplete = any(child.required and child.path[-1] not in values for child in field.children)
        return None if incomplete and all(value == MASK for value in values.values()) else values or None

    def _parse(self, field: Field, text: str) -> Json:
        if field.kind in ("choice", "switch"):
            return next((one for one in field.choices or (True, False) if text_of(field, one) == text), text)
        if field.kind == "list":
            items = [_scalar(field.item, item.strip()) for item in text.split(",") if item.strip()]
            return items[0] if field.or_single and len(items) == 1 else items
        if field.kind == "json":
            try:
                return msgspec.json.decode(text)
            except (msgspec.DecodeError, RecursionError) as error:
                self.errors.append((field.name, f"This is not valid JSON: {error}."))
                return None
        return _scalar(field.kind, text)

    def _read_pairs(self, field: Field) -> Json:
        pairs, stored = self.pairs(field), self._stored(field)
        if pairs == self._stored_pairs(field):
            return stored
        untouched = dict(zip(self._stored_pairs(field), dict(self._stored_rows(field)).values(), strict=False))
        found: Record = {}
        for name, text in pairs:
            value = untouched.get((name, text), _entry(text) if field.kind == "mapping" else _scalar(field.item, text))
            keys = [key.replace("\\.", ".") for key in _DOT.split(name, _DEEPEST_NAME)]
            if not name:
                self.errors.append((field.name, "Each row needs a name."))
            elif not _put(found, keys if field.kind == "mapping" else [name], value):
                self.errors.append((field.name, f'"{name}" is given twice.'))
        return found or None

    def _stored(self, field: Field) -> Json:
        return self.stored_at(field.path)

    def _typed_text(self, field: Field) -> str:
        if self.typed is not None and field.name in self.typed:
            return self.typed[field.name].replace("\r\n", "\n")
        return self._stored_text(field)

    def _stored_text(self, field: Field) -> str:
        value = self._stored(field)
        return text_of(field, field.default if value is None and field.kind == "switch" else value)

    def _stored_pairs(self, field: Field) -> list[tuple[str, str]]:
        return [
            (name, "" if field.item == "secret" else as_text(value).replace("\n", " ").strip())
            for name, value in self._stored_rows(field)
        ]

    def _stored_rows(self, field: Field) -> Iterable[tuple[str, Json]]:
        stored: Record = self._stored(field) or {}
        return flattened(stored) if field.kind == "mapping" else stored.items()


def text_of(field: Field, value: Json) -> str:
    if value is None:
        return ""
    if field.kind == "json":
        return msgspec.json.format(encode(value)).decode()
    if field.kind == "list" and isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    return as_text(value)


def flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, Json]]:
    """Each value under a name such as `attributes.CITY`. A dot in a key is written `\\.`."""
    for key, value in record.items():
        name = prefix + key.replace(".", "\\.")
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{name}.")
        else:
            yield name, value


def _scalar(kind: str, text: str) -> Json:
    if kind == "number" and _NUMBER.fullmatch(text):
        return float(text) if "." in text else int(text)
    return text


def _entry(text: str) -> Json:
    """A mapping's value as a file has it: `null`, `true` and `1.5` are constants there, and not expressions."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
    return text if isinstance(value, str) else value


def _put(record: Record, keys: list[str], value: Json) -> bool:
    """False if the place is taken."""
    for key in keys[:-1]:
        record = record.setdefault(key, {})
        if not isinstance(record, dict):
            return False
    if keys[-1] in record:
        return False
    record[keys[-1]] = value
    return True
