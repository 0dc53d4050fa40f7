"""Keeps target-csv from losing rows.

It empties its file each time that it starts, whatever its `overwrite_behavior` says, so each batch would erase all
before it. It therefore writes to a folder of ours, and its rows are then added to the file that was asked for.
"""

import fcntl
import itertools
import os
import site
import sys
from pathlib import Path, PurePath

from steadysync.contract import ConnectorError, Effect, Record
from steadysync.jsonvalue import as_text
from steadysync.runtime.singer_settings import ProgramSettings

PROGRAM = "target-csv"
_FOLDER_KEYS = ("output_path", "destination_path", "output_path_prefix")


def output_folder(config: Record) -> Path:
    folder = Path(str(next((config[key] for key in _FOLDER_KEYS if config.get(key)), "")))
    if not folder.is_absolute():
        raise ConnectorError(f"{PROGRAM} needs an absolute `output_path` in its config.")
    scheme = PurePath(str(config.get("file_naming_scheme", "{stream_name}.csv")))
    if scheme.is_absolute() or ".." in scheme.parts:
        raise ConnectorError(f"The `file_naming_scheme` of {PROGRAM} must stay within its `output_path`.")
    _check(folder / scheme)
    return folder


def _check(file: Path) -> None:
    """The runner itself writes this file, with none of a program's limits."""
    try:
        real = Path(os.path.realpath(file))
    except ValueError:
        raise ConnectorError(f"The path of {PROGRAM}'s file holds a character that no path can.") from None
    # By its name alone, a file can be code or a setting: `x.pth`, `.bashrc`.
    if real.suffix.lower() != ".csv":
        raise ConnectorError(
            f"The `file_naming_scheme` of {PROGRAM} must end in .csv, and name no link to another file."
        )
    limits = ProgramSettings()
    ours = [
        sys.prefix,
        sys.base_prefix,
        site.getusersitepackages(),
        limits.singer_dir,
        *map(str, limits.hidden_paths()),
    ]
    if any(real.is_relative_to(os.path.realpath(folder)) for folder in ours if folder):
        raise ConnectorError(
            f"The `output_path` of {PROGRAM} is in a folder of Python's, of the Singer programs, or that "
            "STEADYSYNC_SINGER_HIDDEN names. Choose another."
        )


def cells(record: Record) -> Record:
    """The target would write a list or an object as Python prints it: `[None, Decimal('2.50')]`."""
    return {name: as_text(value) if isinstance(value, dict | list) else value for name, value in record.items()}


def staged(config: Record, staging: Path) -> Record:
    output_folder(config)
    staging.mkdir()
    return config | dict.fromkeys(_FOLDER_KEYS[:2], str(staging))


def deliver(staging: Path, folder: Path) -> None:
    """Rows with other columns than the file's go to `NAME-2.csv`, and so on."""
    if not (files := sorted(path for path in staging.rglob("*") if path.is_file())):
        raise ConnectorError(f"{PROGRAM} wrote no file within its `output_path`.", effect=Effect.UNKNOWN)
    try:
        for written in files:
            content, wanted = written.read_bytes(), folder / written.relative_to(staging)
            others = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
            next(path for path in itertools.chain([wanted], others) if _append(path, content))
    except OSError as error:
        detail = f"The file of {PROGRAM} could not be written: {error.strerror}."
        raise ConnectorError(detail, effect=Effect.UNKNOWN) from None


def _append(path: Path, content: bytes) -> bool:
    """False if the file has another header, or was cut off in the middle of a row."""
    _check(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    header, newline, rows = content.partition(b"\r\n")
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if size := file.seek(0, os.SEEK_END):
            start, end = os.pread(file.fileno(), len(header) + 2, 0), os.pread(file.fileno(), 1, size - 1)
            if not newline or start != header + newline or end != b"\n":
                return False
        file.write(rows if size else content)
        file.flush()
        os.fsync(file.fileno())
    return True
