"""Delivers to a target. Most echo a state only once their input has ended, so each batch is one run of the target."""

import asyncio
import contextlib
import uuid
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import msgspec
from pydantic import Field

from steadysync.contract import (
    ColumnType,
    ConnectorError,
    Delivery,
    Destination,
    DestinationOptions,
    Link,
    Problem,
    Record,
    Traits,
    Verdicts,
)
from steadysync.jsonvalue import as_text, decode, encode
from steadysync_connectors.singer import csv_files
from steadysync_connectors.singer.program import Program, confined
from steadysync_connectors.singer.settings import SingerSettings
from steadysync_connectors.singer.source import Key

_TYPES = {str: "string", int: "integer", Decimal: "number", bool: "boolean", dict: "object", list: "array"}
_DECLARED: dict[str | None, str] = {"integer": "integer", "decimal": "number", "float": "number", "boolean": "boolean"}
_ECHO_BYTES = 64 * 1024
_RECORDS_A_TURN = 1000


class TargetOptions(DestinationOptions):
    stream: Annotated[str, Field(max_length=200, pattern=r"^[^/\\\x00-\x1f]+$")] | None = None
    """What the target calls the table or the file. The default is the sync's name."""
    key: Key | None = None
    """The delivered field, or fields, by which the target upserts. The default is `id`, if that is the record's key."""

    @classmethod
    def for_table(cls, schema: str, name: str, key: Sequence[str]) -> Record:
        return {"stream": name if schema in ("", "public") else f"{schema}-{name}", "key": list(key)}

    def target(self) -> str:
        return encode([self.stream, self.key]).decode()

    def collection(self) -> str:
        return self.stream or ""


class TargetDestination(Destination[SingerSettings, TargetOptions]):
    def __init__(self, settings: SingerSettings, options: TargetOptions, link: Link) -> None:
        super().__init__(settings, options, link)
        self._config = settings.configuration
        self._is_csv = settings.program == csv_files.PROGRAM
        self._stream = options.stream or link.sync
        self._types: dict[str, set[type]] = {}
        """Of each field, in all batches so far."""
        self._declared: dict[str, ColumnType] | None = None
        """The types that the source knows. A batch of nulls or whole numbers would not show them."""
        self._turn = asyncio.Lock()
        """Targets expect to have their file or table to themselves."""

    @property
    def traits(self) -> Traits:
        return Traits(batch_size=10_000, max_batch_bytes=8 * 1024 * 1024, concurrency=1, linger_s=1)

    async def check(self, fields: Record, sample: Sequence[Record]) -> list[Problem]:
        program, known = self.settings.program, {*fields, *(name for record in sample for name in record)}
        problems = [Problem(reason) for reason in self.settings.forbidden().values()]
        if self.settings.role == "tap":
            problems.append(Problem(f"{program} is a tap, so it cannot be a destination."))
        if self._is_csv:
            csv_files.output_folder(self._config.values)
        for name in self.options.key or ():
            if known and name not in known:
                problems.append(Problem(f'The key "{name}" is not among the fields that are delivered.'))
        if known and not self.options.key and "id" not in known:
            warning = "The target is given no key, so a changed record may be added as a new row. Set `key`."
            problems.append(Problem(warning, blocking=False))
        return problems

    async def send(self, batch: Sequence[Delivery]) -> Verdicts:
        verdicts, token = Verdicts(), uuid.uuid4().hex
        state = {"bookmarks": {self._stream: {"steadysync_batch": token}}}
        async with self._turn:
            if not (messages := await self._messages(batch, verdicts)):
                return verdicts
            messages += encode({"type": "STATE", "value": state}) + b"\n"
            async with confined(self.settings.program, self._config, "target", self.link.timeout_s) as target:
                config, staging = self._config.values, target.folder / "csv"
                if self._is_csv:
                    target.start({"config": csv_files.staged(config, staging)}, stdin=messages, writes="own")
                else:
                    target.start({"config": config}, stdin=messages)
                await self._confirm(target, token)
                if self._is_csv:
                    await asyncio.to_thread(csv_files.deliver, staging, csv_files.output_folder(config))
        return verdicts

    async def _messages(self, batch: Sequence[Delivery], verdicts: Verdicts) -> bytes:
        """A schema and the records. Those without their key are rejected."""
        if self._declared is None:
            # A CSV file has no types. Told of a time, its target would respell it, or fail on one such as `infinity`.
            columns = () if self._is_csv else await self.link.source_columns()
            self._declared = {column.name: column.type for column in columns}
        lines, id_is_key = [], True
        for number, delivery in enumerate(batch):
            record = csv_files.cells(delivery.data) if self._is_csv else delivery.data
            if missing := [name for name in self.options.key or () if record.get(name) is None]:
                verdicts.rejected[delivery.key] = f'The key "{missing[0]}" is null or missing in this record.'
                continue
            id_is_key = id_is_key and "id" in record and as_text(record["id"]) == delivery.key
            for name, value in record.items():
                self._types.setdefault(name, set()).add(type(value))
            sent = record if self._is_csv else msgspec.Raw(delivery.payload)
            lines.append(encode({"type": "RECORD", "stream": self._stream, "record": sent}))
            if number % _RECORDS_A_TURN == 0:
                await asyncio.sleep(0)
        properties = {name: _schema(types, self._declared.get(name)) for name, types in self._types.items()}
        schema = {
            "type": "SCHEMA",
            "stream": self._stream,
            "schema": {"type": "object", "properties": properties},
            "key_properties": self.options.key or (["id"] if id_is_key else []),
        }
        return b"\n".join([encode(schema), *lines, b""]) if lines else b""

    async def _confirm(self, target: Program, token: str) -> None:
        echoed = bytearray()
        while chunk := await target.read():
            echoed += chunk
            del echoed[:-_ECHO_BYTES]
        await target.finish()
        if not any(self._is_echo(line, token) for line in bytes(echoed).splitlines()):
            raise target.failure("exited without echoing the state, so the batch is not confirmed", ConnectorError)
        if _has_output(target.home):
            raise ConnectorError(
                f"{target.name} wrote its files into its temporary working folder, where they would be lost. "
                "Give it an absolute path in its config."
            )

    def _is_echo(self, line: bytes, token: str) -> bool:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            state = decode(line)
            return bool(state.get("value", state)["bookmarks"][self._stream]["steadysync_batch"] == token)
        return False


def _schema(types: set[type], declared: ColumnType | None) -> Record:
    """It fits the values, whatever was declared: the target would refuse any that it does not."""
    names = {_TYPES[kind] for kind in types if kind in _TYPES}
    names = (names | {_DECLARED[declared]} if declared in _DECLARED else names) or {"string"}
    schema: Record = {"type": [*sorted(names - {"integer"} if "number" in names else names), "null"]}
    schema |= {"format": "date-time"} if declared == "instant" and names == {"string"} else {}
    # Without these, some targets drop what is inside.
    schema |= {"additionalProperties": True} if dict in types else {}
    return schema | ({"items": {}} if list in types else {})


def _has_output(home: Path) -> bool:
    """Hidden files are caches and the like."""
    return any(
        path.is_file() and path.suffix != ".log" and not path.relative_to(home).parts[0].startswith(".")
        for path in home.rglob("*")
    )
