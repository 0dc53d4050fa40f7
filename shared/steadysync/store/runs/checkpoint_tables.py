"""Each table's share of the statement that stores checkpoints. `held` has the runs whose token it has found."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from steadysync.store.arrays import Bigints, Bytes, Texts, Uuids, hexed, table
from steadysync.store.runs.changes import Checkpoint


class _Part(NamedTuple):
    """In `sql`, `{rows}` is its rows, named `p` and joined with `held`."""

    columns: Mapping[str, Callable[[Any], Any]]
    rows_of: Callable[[Checkpoint], Iterable[tuple[Any, ...]]]
    sql: str


def _kept(changed: dict[Any, Any]) -> list[tuple[Any, ...]]:
    return [(key, *row) if isinstance(row, tuple) else (key, row) for key, row in changed.items() if row is not None]


def _gone(changed: dict[Any, Any]) -> list[tuple[Any]]:
    return [(key,) for key, row in changed.items() if row is None]


def _delete(name: str, column: str) -> str:
    # By the address of a row that an index probe found: stale statistics would turn a join into a scan.
    found = f"SELECT ctid FROM {name} WHERE ledger_id = held.ledger_id AND {column} = p.{column}"
    return f"DELETE FROM {name} WHERE ctid = ANY(ARRAY(SELECT ({found}) FROM {{rows}}))"


def _cursor(checkpoint: Checkpoint, *, is_new: bool) -> list[tuple[Any, ...]]:
    if (cursor := checkpoint.cursor) is None or cursor.is_new != is_new:
        return []
    is_retried = any(
        change.sealed and change.mark and change.mark.cause for change in checkpoint.changes.marks.values()
    )
    warning = (cursor.source_warning or "") if cursor.sets_warning else None
    return [(cursor.sealed, cursor.held_deletes, cursor.held_by, warning, int(is_retried))]


def _opened(checkpoint: Checkpoint) -> Iterable[tuple[Any, ...]]:
    for key_hash, change in checkpoint.changes.marks.items():
        if change.mark and change.sealed:
            facts = msgspec.structs.asdict(change.mark) | {"digest": hexed(change.mark.digest)}
            yield (
                change.prefix_hash,
                key_hash,
                change.sealed,
                table(facts | {"step": change.step, "detail": change.detail}),
            )


_MARK = "(parked.sync_id, parked.shelf, parked.key_hash) = (held.sync_id, p.shelf, p.key_hash)"
_CURSOR_COLUMNS = {"sealed": Bytes, "waiting": Bigints, "held_by": Uuids, "warning": Texts, "is_retried": Bigints}
PARTS = (
    _Part(
        _CURSOR_COLUMNS,
        partial(_cursor, is_new=True),
        """
        INSERT INTO cursors (sync_id, workspace_id, format, ledger_id, revision, sealed, source_warning, redeliver_at)
        SELECT sync_id, workspace_id, 2, ledger_id, revision, sealed, nullif(warning, ''),
               CASE WHEN is_retried = 1 THEN now() + first_wait END
        FROM {rows} ON CONFLICT DO NOTHING""",
    ),
    _Part(
        _CURSOR_COLUMNS,
        partial(_cursor, is_new=False),
        """
        UPDATE cursors SET (format, ledger_id, revision, sealed) = (2, held.ledger_id, held.revision, p.sealed),
            held_deletes = coalesce(waiting, held_deletes), held_by = coalesce(p.held_by, cursors.held_by),
            source_warning = nullif(coalesce(warning, source_warning), ''),
            redeliver_at = least(redeliver_at, CASE WHEN is_retried = 1 THEN now() + first_wait END)
        FROM {rows} WHERE cursors.sync_id = held.sync_id AND cursors.sync_id = ANY(ARRAY(SELECT sync_id FROM held))""",
    ),
    _Part(
        {"shelf": Bytes, "sealed": Bytes},
        lambda checkpoint: _kept(checkpoint.changes.ledger),
        """
        INSERT INTO ledger SELECT ledger_id, shelf, sealed FROM {rows}
        ON CONFLICT (ledger_id, shelf) DO UPDATE SET sealed = excluded.sealed""",
    ),
    _Part({"shelf": Bytes}, lambda checkpoint: _gone(checkpoint.changes.ledger), _delete("ledger", "shelf")),
    _Part(
        {"revision": Bigints, "sealed": Bytes},
        lambda checkpoint: _kept(checkpoint.changes.reservations),
        """
        INSERT INTO reservations SELECT ledger_id, p.revision, sealed FROM {rows}
        ON CONFLICT (ledger_id, revision) DO UPDATE SET sealed = excluded.sealed""",
    ),
    _Part(
        {"revision": Bigints},
        lambda checkpoint: _gone(checkpoint.changes.reservations),
        _delete("reservations", "revision"),
    ),
    # A record waits as long again as it has been parked, and the first wait on top: so the waits double.
    _Part(
        {"shelf": Bytes, "key_hash": Bytes, "sealed": Bytes, "facts": Texts},
        _opened,
        """
        INSERT INTO parked AS old (sync_id, shelf, key_hash, sealed, retry_at, digest, run_id, last_run_id, step,
                                   detail, cause, is_delete, in_doubt, by_test, round, seen_pass)
        SELECT sync_id, shelf, key_hash, sealed,
               CASE WHEN cause IS NOT NULL AND NOT by_test THEN now() + first_wait END, f.*
        FROM {rows}, json_to_record(facts::json) AS f(
            digest bytea, run_id uuid, last_run_id uuid, step text, detail text, cause text, is_delete boolean,
            in_doubt boolean, by_test boolean, round bigint, seen_pass bigint
        )
        ON CONFLICT (sync_id, shelf, key_hash) DO UPDATE SET
            (sealed, digest, run_id, last_run_id, step, detail, cause, is_delete, in_doubt, by_test, round, seen_pass)
            = (excluded.sealed, excluded.digest, excluded.run_id, excluded.last_run_id, excluded.step, excluded.detail,
               excluded.cause, excluded.is_delete, excluded.in_doubt, excluded.by_test, excluded.round,
               excluded.seen_pass),
            parked_at = CASE WHEN old.digest = excluded.digest THEN old.parked_at ELSE now() END,
            retry_at = CASE WHEN old.digest = excluded.digest AND excluded.retry_at IS NOT NULL
                THEN now() + least(excluded.retry_at - old.parked_at, interval '1 day') ELSE excluded.retry_at END""",
    ),
    _Part(
        {"shelf": Bytes, "key_hash": Bytes, "seen_pass": Bigints},
        lambda checkpoint: [
            (change.prefix_hash, key_hash, change.mark.seen_pass)
            for key_hash, change in checkpoint.changes.marks.items()
            if change.mark and not change.sealed
        ],
        f"""
        UPDATE parked SET seen_pass = found.seen_pass
        FROM (SELECT (SELECT ctid FROM parked WHERE {_MARK}) AS place, p.seen_pass FROM {{rows}} OFFSET 0) found
        WHERE parked.ctid = place""",
    ),
    _Part(
        {"shelf": Bytes, "key_hash": Bytes},
        lambda checkpoint: [
            (change.prefix_hash, key_hash) for key_hash, change in checkpoint.changes.marks.items() if not change.mark
        ],
        f"DELETE FROM parked WHERE ctid = ANY(ARRAY(SELECT (SELECT ctid FROM parked WHERE {_MARK}) FROM {{rows}}))",
    ),
    _Part(
        {"unseen_in": Bigints},
        lambda checkpoint: (
            [(checkpoint.changes.close_marks_unseen_in,)]
            if checkpoint.changes.close_marks_unseen_in or checkpoint.changes.close_all_marks
            else []
        ),
        """
        DELETE FROM parked USING {rows}
        WHERE parked.sync_id = held.sync_id AND (unseen_in IS NULL OR seen_pass < unseen_in AND NOT is_delete)""",
    ),
    _Part(
        {"key_hash": Bytes, "sealed_key": Bytes, "cause": Texts, "hold": Bigints, "seen_pass": Bigints},
        lambda checkpoint: _kept(checkpoint.changes.held_deletes),
        """
        INSERT INTO held_deletes SELECT ledger_id, key_hash, sealed_key, cause, hold, seen_pass FROM {rows}
        ON CONFLICT (ledger_id, key_hash) DO UPDATE SET cause = excluded.cause, seen_pass = excluded.seen_pass""",
    ),
    _Part(
        {"key_hash": Bytes},
        lambda checkpoint: _gone(checkpoint.changes.held_deletes),
        _delete("held_deletes", "key_hash"),
    ),
    _Part(
        {"unseen_in": Bigints},
        lambda checkpoint: [(number,)] if (number := checkpoint.changes.release_held_unseen_in) else [],
        "DELETE FROM held_deletes h USING {rows} WHERE h.ledger_id = held.ledger_id AND seen_pass < unseen_in",
    ),
    _Part(
        {"record": Bytes, "identity": Bytes, "revision": Bigints, "sealed_key": Bytes},
        lambda checkpoint: _kept(checkpoint.changes.holders),
        """
        INSERT INTO holders SELECT ledger_id, record, identity, p.revision, sealed_key FROM {rows}
        ON CONFLICT (ledger_id, record) DO UPDATE SET at = now(),
            (identity, revision, sealed_key) = (excluded.identity, excluded.revision, excluded.sealed_key)""",
    ),
    _Part({"record": Bytes}, lambda checkpoint: _gone(checkpoint.changes.holders), _delete("holders", "record")),
    _Part(
        {"id": Uuids},
        lambda checkpoint: [(notice,) for notice in checkpoint.changes.notices],
        """
        DELETE FROM changes WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM changes WHERE sync_id = held.sync_id AND id = p.id) FROM {rows}
        ))""",
    ),
    _Part(
        {"identity": Bytes, "below": Bigints, "collection": Bytes},
        lambda checkpoint: _kept(checkpoint.changes.removals),
        """
        INSERT INTO removals AS old (identity, workspace_id, collection, below, ledger_id)
        SELECT identity, workspace_id, collection, max(below), CASE count(*) WHEN 1 THEN min(ledger_id) END
        FROM {rows} GROUP BY 1, 2, 3 ORDER BY 1
        ON CONFLICT (identity) DO UPDATE SET below = greatest(old.below, excluded.below), at = now(),
            ledger_id = CASE old.ledger_id WHEN excluded.ledger_id THEN old.ledger_id END""",
    ),
)
