"""Several records can share one object at the destination. Each of its fields belongs to the one that wrote it last."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from steadysync.contract import Mismatch
from steadysync.hosting.registry import UnknownConnector
from steadysync.store.verifications.ledger import Writer, writers
from steadysync.sync.plan import PlanError
from steadysync_runner.verify.delivered import Delivered
from steadysync_runner.verify.scratch import Sent
from steadysync_runner.wiring import plan_of


async def own_part(delivered: Delivered, batch: Sequence[Sent], found: Mapping[str, Mismatch]) -> dict[str, Mismatch]:
    """These records' mismatches, less the fields that another record has written since. One left with none goes."""
    job, edited = delivered.job, [one for one in batch if found[one.key].fields]
    by_holders = await delivered.later_writers(edited)
    later = {one.key: {*found[one.key].later_writers, *by_holders.get(one.key, ())} for one in edited}
    others = set[str]().union(*later.values()) - {str(job.claim.sync_uid)}
    written = {one.uid: _written(one) for one in await job.query(lambda db: writers(db, others))} if others else {}
    own = {one.key: _less(found[one.key], [written.get(uid) for uid in later.get(one.key, ())]) for one in batch}
    return {key: mismatch for key, mismatch in own.items() if mismatch.fields != {}}


def _written(sync: Writer) -> set[str] | None:
    """The names of its fields, folded. None if only its records can tell."""
    try:
        mapping = plan_of(sync.definition, sync.source_type, sync.destination_type).mapping
    except (PlanError, UnknownConnector):
        return None
    # A read-back names a field that is nested there as if it were not.
    nested = mapping.get("attributes", {})
    return {name.casefold() for name in (*mapping, *nested)} if mapping and isinstance(nested, dict) else None


def _less(mismatch: Mismatch, written: Collection[set[str] | None]) -> Mismatch:
    def is_theirs(name: str) -> bool:
        return any(names is None or {name, name.partition(".")[0]} & names for names in written)

    if not (mismatch.fields and written):
        return mismatch
    fields = {name: pair for name, pair in mismatch.fields.items() if not is_theirs(name.casefold())}
    return replace(mismatch, fields=fields)
