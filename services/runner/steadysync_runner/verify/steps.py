"""What a verification does, in order: scan the source, look again at what differs, repair, and look for extras.

A record is compared only while the ledger has its present payload as delivered. It is reported only if it differs in
two looks, and the ledger shows that nothing was sent for it from before the first until after the second.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, repeat

from steadysync.contract import Delivery, Mismatch
from steadysync.formats.verification import Stage
from steadysync.jsonvalue import decode
from steadysync.sync.plan import Dropped
from steadysync_runner.read.mapping import MappedPage
from steadysync_runner.read.reader import BadPosition, Reader
from steadysync_runner.verify.delivered import Delivered
from steadysync_runner.verify.extras import Extras
from steadysync_runner.verify.findings import Findings
from steadysync_runner.verify.job import Job
from steadysync_runner.verify.repair import Repair
from steadysync_runner.verify.scratch import Sent
from steadysync_runner.verify.selection import Selection
from steadysync_runner.verify.sharing import own_part
from steadysync_runner.verify.target import Target

_LARGEST_LOOK = 2000
_UNSAFE = "Were not repaired, since sending them again could add a copy or lift an opt-out."


@dataclass(slots=True)
class _Scanned:
    """What a page adds to the job, once all before it have been added."""

    on_done: Callable[[], None] | None
    read: int = 0
    filtered: int = 0
    checked: int = 0
    suspects: list[Sent] = field(default_factory=list)


class Steps:
    def __init__(
        self, job: Job, reader: Reader, delivered: Delivered, target: Target, ignored: frozenset[str], *, can_list: bool
    ) -> None:
        self.selection = Selection(job, reader, delivered)
        self._job, self._reader, self._delivered, self._target = job, reader, delivered, target
        self._ignored, self._can_list = ignored, can_list
        self._findings = Findings(job)

    async def run(self) -> None:
        job, extras = self._job, Extras(self._job, self._target, self._reader, self._delivered, self._findings)
        after_records: Stage = "extras" if job.claim.scope == "all" and self._can_list else "end"
        stages: dict[Stage, Callable[[], Awaitable[None]]] = {
            "scan": self._scan,
            "first_look": partial(self._look, self._first_look, "second_look"),
            "second_look": partial(self._look, self._second_look, "repair"),
            "repair": self._repair,
            "last_look": partial(self._look, self._last_look, after_records),
            "extras": extras.first_look,
            "claims": extras.wait_for_claims,
            "extras_again": extras.second_look,
        }
        while job.progress.stage != "end":
            await stages[job.progress.stage]()
        await self._findings.conclude()

    async def _scan(self) -> None:
        job, target = self._job, self._target
        is_direct = await target.can_look_up()
        under_way: deque[asyncio.Task[_Scanned]] = deque()

        async def add(scanned: _Scanned) -> None:
            counts = job.counts
            counts.read += scanned.read
            counts.filtered += scanned.filtered
            counts.checked += scanned.checked
            counts.skipped += scanned.read - scanned.filtered - scanned.checked
            job.scratch.push("second_look" if is_direct else "first_look", scanned.suspects)
            if scanned.on_done:
                scanned.on_done()
                await job.save_if_due()

        try:
            async with contextlib.aclosing(self.selection.pages(partial(job.enter, "first_look"))) as pages:
                async for page in pages:
                    under_way.append(asyncio.create_task(self._scan_page(page, is_direct=is_direct)))
                    del page
                    if len(under_way) >= target.concurrency:
                        await add(await under_way.popleft())
            while under_way:
                await add(await under_way.popleft())
        except BadPosition:
            job.scan_again()
        finally:
            for task in under_way:
                task.cancel()
            await asyncio.gather(*under_way, return_exceptions=True)

    async def _scan_page(self, page: MappedPage, *, is_direct: bool) -> _Scanned:
        try:
            carried = self.selection.carried(page.all_keys)
            scanned = _Scanned(page.on_done, len(page.all_keys) - len(carried))
            scanned.filtered = sum(isinstance(why, Dropped) and key not in carried for key, why in page.others.items())
            if not page.keys:
                return scanned
            view = await self._delivered.view(page.keys)
            keys, payloads = page.keys, page.payloads
            if not all(is_delivered := view.delivered(keys, page.digests, but=page.others)):
                keys, payloads = list(compress(keys, is_delivered)), list(compress(payloads, is_delivered))
            scanned.checked = len(keys) - len(carried.intersection(keys) if carried else ())
            revisions = map(view.entries.revisions.__getitem__, keys)
            batch = list(map(Delivery, keys, repeat(""), revisions, repeat("upsert"), payloads))  # type: ignore[arg-type]
            for one in batch if view.entries.memos or view.entries.flagged else ():
                one.memo = decode(memo) if (memo := view.memo(one.key)) else None
            if is_direct:
                found = await self._compare(batch)
                batch = [one for one in batch if one.key in found] if found else []
            scanned.suspects = [
                Sent(one.key, one.payload, one.revision, view.memo(one.key), one.key in carried) for one in batch
            ]
            return scanned
        finally:
            page.release()

    async def _compare(self, batch: list[Delivery]) -> Mapping[str, Mismatch]:
        """A plug-in need not heed `ignored` by itself."""
        found = dict(await self._target.compare(batch)) if batch else {}
        for key, mismatch in list(found.items()) if self._ignored else ():
            if mismatch.fields is not None:
                fields = {name: pair for name, pair in mismatch.fields.items() if name not in self._ignored}
                found[key] = replace(mismatch, fields=fields)
        return {key: mismatch for key, mismatch in found.items() if mismatch.fields != {}}

    async def _look(self, judge: Callable[[list[Sent]], Awaitable[None]], then: Stage) -> None:
        """Read the destination afresh for the records in this stage's queue."""
        job, stage = self._job, self._job.progress.stage
        if job.scratch.waiting(stage):
            await job.settle(0 if stage == "first_look" else self._target.settle_s)
            await self._target.begin_look(stage)
        while batch := await job.scratch.take(stage, min(self._target.batch_size, _LARGEST_LOOK)):
            await judge(batch)
            await job.save_if_due()
        job.enter(then)

    async def _first_look(self, batch: list[Sent]) -> None:
        found = await self._compare([one.delivery for one in batch])
        self._job.scratch.push("second_look", [one for one in batch if one.key in found])

    async def _second_look(self, batch: list[Sent]) -> None:
        job, findings = self._job, self._findings
        found = await self._compare([one.delivery for one in batch])
        if not (differing := [one for one in batch if one.key in found]):
            return
        found = await own_part(self._delivered, differing, found)
        confirmed = [one for one in await self._delivered.unmoved(differing) if one.key in found]
        dropped = sum(not one.is_carried for one in differing) - sum(not one.is_carried for one in confirmed)
        job.counts.checked -= dropped
        job.counts.skipped += dropped
        news = [findings.of_record(one, found[one.key]) for one in confirmed]
        accepted, to_repair = await findings.accepted(news), []
        trusts_missing = job.claim.repair and await self._target.can_tell_missing()
        for one, finding in zip(confirmed, news, strict=True):
            if one.is_carried:
                findings.note_standing(finding)
            elif finding.fingerprint in accepted:
                findings.note_accepted(finding)
            elif job.claim.repair and self._is_safe_to_resend(one, found[one.key], trusts_missing=trusts_missing):
                one.finding = finding
                to_repair.append(one)
            else:
                findings.report(finding)
                if job.claim.repair:
                    job.counts.notes[_UNSAFE] = job.counts.notes.get(_UNSAFE, 0) + 1
        job.scratch.push("repair", to_repair)

    def _is_safe_to_resend(self, sent: Sent, mismatch: Mismatch, *, trusts_missing: bool) -> bool:
        is_missing = mismatch.fields is None and trusts_missing
        return mismatch.can_repair and (is_missing or self._delivered.destination.updates_in_place(sent.delivery.memo))

    async def _repair(self) -> None:
        if self._job.scratch.waiting("repair"):
            await Repair(self._job, self._delivered, await self._reader.fetch([]) is not None).run()
        self._job.enter("last_look")

    async def _last_look(self, batch: list[Sent]) -> None:
        """A record counts as repaired once the destination shows it as sent, or has confirmed a newer version."""
        view, digest = await self._delivered.view([one.key for one in batch]), self._job.codec.digest
        resent = {one.key: since for one in batch if (since := view.confirmed_since(one))}
        same = [one for one in batch if resent.get(one.key) == digest(one.payload)]
        for one in same:
            one.memo, one.revision = view.memo(one.key), view.entries.revisions[one.key]
        found = await self._compare([one.delivery for one in same])
        still = {one.key for one in await self._delivered.unmoved([one for one in same if one.key in found])}
        for one in batch:
            assert one.finding
            self._findings.report(one.finding, repaired=one.key in resent and one.key not in still)
