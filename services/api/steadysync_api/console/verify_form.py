"""The sync editor's controls for `verify`, which is `false`, or options, or left out."""

from collections.abc import Iterable
from dataclasses import replace

from steadysync.jsonvalue import Json, Record
from steadysync.sync.definition import Verify
from steadysync_api.console.fields import Field, fields_of
from steadysync_api.console.forms import Form

SWITCH = Field(
    ("is_verified",),
    "switch",
    "Check samples at the destination",
    "Wherever it can be read back. Turning this off drops the options below. You can still verify on request.",
    default=True,
)
_FIELDS = {field.path[-1]: field for field in fields_of(Verify, "verify")}
OPTIONS = (
    replace(_FIELDS["every"], label="Time between samples", help="Such as `6h`.", default="1d"),
    replace(_FIELDS["sample"], label="Records in a sample", help="Each sample takes other records."),
    replace(_FIELDS["ignore"], label="Fields to ignore"),
    replace(_FIELDS["settle"], label="Time to settle"),
    replace(_FIELDS["repair"], label="Repair automatically"),
)
MAPPING = replace(_FIELDS["mapping"], kind="mapping", label="Fields read back")
SOURCE_HELP = _FIELDS["source"].help


def stored(draft: Record) -> Record:
    """The value of the control that a definition does not have."""
    return {"is_verified": draft.get("verify") is not False}


def read(form: Form, draft: Record, source_fields: Iterable[Field]) -> Json:
    if not form.read([SWITCH]).get("is_verified"):
        return False
    options, source = form.read([*OPTIONS, MAPPING]), form.read(source_fields)
    options |= {"source": source} if "connection" in source else {}
    return options or (draft["verify"] if draft.get("verify") in (True, {}) else None)
