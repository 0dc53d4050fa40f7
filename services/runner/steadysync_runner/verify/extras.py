"""Finds the destination's records that stand for none of ours.

A listing is no snapshot, and records come and go while it is read. So a stranger is reported only if a later listing
still has it, and no delivery has claimed it by then.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from steadysync.contract import Delivery, Listed, Span
from steadysync.contract.same_value import folded
from steadysync.formats.verification import Stage
from steadysync_runner.read.reader import Reader
from steadysync_runner.verify.delivered import Delivered
from steadysync_runner.verify.findings import Findings
from steadysync_runner.verify.job import Job
from steadysync_runner.verify.scratch import Sent
from steadysync_runner.verify.target import Target

_CANDIDATES = "may be extra"
_LONGEST_WAIT_S = 120
_IN_FLIGHT = "Extras were not looked for, since a delivery that is under way could not be told from them."


@dataclass(frozen=True, slots=True)
class Extras:
    job: Job
    target: Target
    reader: Reader
    delivered: Delivered
    findings: Findings

    async def first_look(self) -> None:
        if self.target.lists_exactly:
            self.job.enter("extras_again")
            return
        await self._list(self._set_aside, "claims")

    async def wait_for_claims(self) -> None:
        job = self.job
        if not job.progress.candidates:
            job.counts.extras_checked = True
            job.enter("end")
        elif not await self._wait_for_deliveries():
            job.counts.notes[_IN_FLIGHT] = 1
            job.enter("end")
        else:
            if name_of := self.target.names_in_ledger():
                await self._claim_by_ledger(name_of)
            if name_of := self.target.names_in_source():
                await self._claim_by_source(name_of)
            job.enter("extras_again")

    async def second_look(self) -> None:
        await self._list(self._report, "end")

    async def _list(self, take: Callable[[Sequence[Listed]], Awaitable[None]], then: Stage) -> None:
        job, stage = self.job, self.job.progress.stage

        def at_end() -> None:
            job.counts.extras_checked = then == "end"
            job.enter(then)

        await self.target.begin_look(stage)
        async with contextlib.aclosing(self.target.listing(at_end)) as pages:
            async for records, on_done in pages:
                if strangers := await self._strangers(records):
                    await take(strangers)
                if on_done:
                    on_done()
                    await job.save_if_due()
        if job.progress.stage == stage:
            job.enter("end")

    async def _strangers(self, records: Sequence[Listed]) -> list[Listed]:
        held = await self.delivered.held(one.identity for one in records if one.identity is not None)
        strangers = [one for one in records if one.identity not in held]
        if keys := [one.key for one in strangers if one.key is not None]:
            view = await self.delivered.view(keys)
            strangers = [
                one for one in strangers if one.key not in view.entries.digests and one.key not in view.unsettled
            ]
        return strangers

    async def _set_aside(self, strangers: Sequence[Listed]) -> None:
        self.job.progress.candidates += len(strangers)
        for one in strangers:
            self.job.scratch.put(_CANDIDATES, folded(one.name), b"1")

    async def _report(self, strangers: Sequence[Listed]) -> None:
        scratch, findings = self.job.scratch, self.findings
        if not self.target.lists_exactly:
            by_name = {folded(one.name): one for one in strangers}
            strangers = [by_name[name] for name in await scratch.get(_CANDIDATES, by_name)]
            for one in strangers:
                # Pages may overlap, and a listing may start again.
                scratch.put(_CANDIDATES, folded(one.name), None)
        found = list(map(findings.of_extra, strangers))
        accepted = await findings.accepted(found)
        for finding in found:
            (findings.note_accepted if finding.fingerprint in accepted else findings.report)(finding)

    async def _wait_for_deliveries(self) -> bool:
        """Until the batches that are on their way have been confirmed. Only then is the id of a new object known."""
        lease, waiting_for = self.job.lease, set(await self.delivered.in_flight())
        gives_up_at = lease.now() + _LONGEST_WAIT_S
        await self.job.settle(self.target.settle_s)
        while waiting_for := waiting_for.intersection(await self.delivered.in_flight()):
            if lease.now() > gives_up_at:
                return False
            await lease.wait("a delivery that is under way", 1)
        return True

    async def _claim_by_ledger(self, name_of: Callable[[Delivery], str | None]) -> None:
        async for entries in self.delivered.scan():
            memos = entries.memos | {key: entry.memo for key, entry in entries.flagged.items()}
            await self._claim(
                [name_of(Sent(key, b"null", 0, memos.get(key), False).delivery) for key in entries.digests]
            )

    async def _claim_by_source(self, name_of: Callable[[Delivery], str | None]) -> None:
        async with contextlib.aclosing(self.reader.pages(Span(full=True), None, lambda _: None)) as pages:
            async for page in pages:
                sent = map(partial(Sent, revision=0, memo=None, is_carried=False), page.keys, page.payloads)
                await self._claim([name_of(one.delivery) for one in sent])
                page.release()

    async def _claim(self, names: Sequence[str | None]) -> None:
        for name in names:
            if name is not None:
                self.job.scratch.put(_CANDIDATES, folded(name), None)
        await self.job.save_if_due()
