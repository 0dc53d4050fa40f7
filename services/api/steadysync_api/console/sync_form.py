"""The sync editor's form: which fields it has for a pair of connections, and the definition that they spell."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

from steadysync.hosting.registry import connector
from steadysync.jsonvalue import Record
from steadysync.sync.definition import Definition, DestinationEnd, SourceEnd
from steadysync.sync.schedule import Schedule
from steadysync_api.console import live_form, verify_form
from steadysync_api.console.fields import Field, fields_of
from steadysync_api.console.forms import Form, Typed
from steadysync_api.refusal import Refusal, parse

_DAILY = re.compile(r"([0-5]?[0-9]) ([01]?[0-9]|2[0-3]) \* \* \*")
_TIME = re.compile(r"([0-9]{1,2}):([0-9]{2})")
_NEW_SCHEDULE = {"every": "15m"}

FILTER = Field(
    ("filter",),
    "text",
    "Filter",
    "Only records that match this are sent. Text goes in single quotes: `country == 'DK'`.",
    example="email != null",
)
MAPPING = Field(
    ("mapping",),
    "mapping",
    "Fields to send",
    "Each row gives a field at the destination its value: a source field, or an expression such as `lower(email)`. "
    "With no rows, the usual fields are sent.",
)
EXTEND_MAPPING = Field(
    ("extend_mapping",),
    "mapping",
    "Extra fields",
    "The usual fields are mapped already, as the preview shows. A name such as `attributes.CITY` adds a nested one, "
    "and the value `null` takes one out.",
)
THROUGH = Field(("verify", "source", "connection"), "choice", "Read back through", verify_form.SOURCE_HELP)
WHEN = Field(("when",), "choice", "Run", required=True, choices=("At an interval", "Daily", "By cron", "Only by hand"))
TIME = Field(("time",), "text", "Time", required=True)
_SCHEDULE = {field.path[-1]: field for field in fields_of(Schedule, "schedule")}
EVERY = replace(_SCHEDULE["every"], required=True, help="Such as `15m`, `2h` or `1d`.")
CRON = replace(_SCHEDULE["cron"], required=True, help="Minute, hour, day, month, weekday.", example="0 9 * * 1-5")
TIMEZONE = replace(_SCHEDULE["timezone"], label="Time zone", help="Such as `Europe/Copenhagen`.")


class SyncForm:
    """`types` is the connector of each of the workspace's connections."""

    def __init__(self, types: Mapping[str, str], draft: Record | None, typed: Typed | None) -> None:
        self._types = types
        self._draft = draft or {"schedule": _NEW_SCHEDULE}
        switches = live_form.stored(self._draft) | verify_form.stored(self._draft)
        self.form = Form(deepcopy(self._draft) | _timing(self._draft.get("schedule")) | switches, typed)
        sources = [name for name, type_ in types.items() if connector(type_).source]
        destinations = [name for name, type_ in types.items() if connector(type_).destination]
        self.possible = bool(sources and destinations)
        self.source, self.source_type = self._connection("source", sources, sources)
        others = [name for name in destinations if name != self.form.text(self.source)]
        self.destination, self.destination_type = self._connection("destination", destinations, others)
        self.source_options = self._options(self.source, self.source_type)
        self.destination_options = self._options(self.destination, self.destination_type)
        pairings = connector(self.destination_type).pairings if self.destination_type else ()
        self.built_in = any(pairing.source == self.source_type for pairing in pairings)
        self.source_limits = _less(fields_of(SourceEnd, "source"), "connection")
        self.destination_limits = _less(fields_of(DestinationEnd, "destination"), "connection")
        self.filter, self.mapping, self.extend_mapping = FILTER, MAPPING, EXTEND_MAPPING
        self.when, self.every, self.time, self.cron, self.timezone = WHEN, EVERY, TIME, CRON, TIMEZONE
        self.live = live_form.FIELDS
        self.missed = _less(tuple(_SCHEDULE.values()), "every", "cron", "timezone")
        self.is_verified, self.verify, self.verify_mapping = (
            verify_form.SWITCH,
            verify_form.OPTIONS,
            verify_form.MAPPING,
        )
        self.through, self.through_type = self._choice(THROUGH, sources)
        self.through_options = self._options(self.through, self.through_type)
        self.through_limits = _less(fields_of(SourceEnd, "verify", "source"), "connection")
        shown = ("source", "destination", "filter", "mapping", "extend_mapping", "live", "schedule", "verify")
        self.policies = tuple(sorted(_less(fields_of(Definition), *shown), key=lambda field: field.kind == "group"))

    def definition(self) -> Record:
        read = self.form.read
        parts = {
            "source": read([self.source, *self.source_options, *self.source_limits]),
            **read([FILTER, MAPPING, EXTEND_MAPPING]),
            "destination": read([self.destination, *self.destination_options, *self.destination_limits]),
            "live": live_form.read(self.form, self._draft),
            "schedule": self._schedule(),
            "verify": verify_form.read(
                self.form, self._draft, [self.through, *self.through_options, *self.through_limits]
            ),
            **read(self.policies),
        }
        return {key: value for key, value in parts.items() if value is not None}

    def _connection(self, side: str, names: list[str], likely: list[str]) -> tuple[Field, str | None]:
        field = Field((side, "connection"), "choice", side.capitalize(), required=True)
        if side not in self._draft and len(likely) == 1:
            self.form.stored[side] = {"connection": likely[0]}
        return self._choice(field, names)

    def _choice(self, field: Field, names: list[str]) -> tuple[Field, str | None]:
        """The field with these connections to choose from, and the connector of the one that is chosen."""
        chosen = self.form.text(field)
        # A connection that is gone stays in the list, or the browser would pick another in silence.
        field = replace(field, choices=tuple(sorted({*names, chosen} - {""})))
        return field, self._types[chosen] if chosen in names else None

    def _options(self, connection: Field, type_: str | None) -> tuple[Field, ...]:
        """The connector's fields. Values that were meant for another connector go, even if a name is the same."""
        if type_ is None:
            return ()
        path = connection.path[:-1]
        form, side, model = self.form, ".".join(path), getattr(connector(type_), f"{path[-1]}_options")
        fields = fields_of(model, *path)
        names = {field.path[-1] for field in fields}
        if form.typed and form.typed.get(f"{side}:type", type_) != type_:
            kept = (pair for pair in form.typed.multi_items() if _option_in(side, pair[0]) not in names)
            form.typed = Typed(list(kept))
        if (stored := form.stored_at(path)) and self._types.get(stored["connection"]) != type_:
            # They stay if they fit: the draft's connection may have been deleted, and this one be of its type.
            try:
                parse(model, {key: value for key, value in stored.items() if key in names})
            except Refusal:
                for name in names:
                    stored.pop(name, None)
        return fields

    def _schedule(self) -> Record | None:
        form, when = self.form, self.form.text(WHEN)
        if when == "At an interval":
            return {"every": form.text(EVERY).strip(), **form.read([EVERY, *self.missed])}
        if when == "By cron":
            return {"cron": "", **form.read([CRON, TIMEZONE, *self.missed])}
        if when != "Daily":
            return None
        time = _TIME.fullmatch(form.text(TIME).strip())
        if time is None:
            form.errors.append((TIME.name, "Give a time of day, such as 02:30."))
            return None
        unchanged = form.text(TIME) == form.stored.get("time")
        cron = self._draft["schedule"]["cron"] if unchanged else f"{int(time[2])} {int(time[1])} * * *"
        return {"cron": cron, **form.read([TIMEZONE, *self.missed])}


def _option_in(side: str, control: str) -> str | None:
    """`paging` for the control `source.paging.by`, and None for a control outside that side."""
    found = re.match(rf"{re.escape(side)}\.([^.:]+)", control)
    return found[1] if found else None


def _less(fields: tuple[Field, ...], *keys: str) -> tuple[Field, ...]:
    return tuple(field for field in fields if field.path[-1] not in keys)


def _timing(schedule: Record | None) -> Record:
    """The values of the two controls that a definition does not have."""
    if not schedule:
        return {"when": "Only by hand"}
    if daily := _DAILY.fullmatch(schedule.get("cron") or ""):
        return {"when": "Daily", "time": f"{int(daily[2]):02}:{int(daily[1]):02}"}
    return {"when": "By cron" if schedule.get("cron") else "At an interval"}
