"""The ledger's layouts against a plain dict, and the column-wise sorting of a page against the rules."""

import asyncio
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadysync.formats.cursor import Cursor, Pass
from steadysync.formats.ledger import DELETED, Codec, Entry, Tree
from steadysync.ledger import open_ledger, tree
from steadysync.ledger.entries import Entries
from steadysync.ledger.order import in_order, sort_key
from steadysync.ledger.rules import Action, ParkedMark, Rules
from steadysync.security.vault import Keyring
from steadysync_runner.deliver.diff import sort_out
from steadysync_runner.read import seen

CODEC = Codec(Keyring(bytes(32)), 1)
seeded = settings(derandomize=True, deadline=None, max_examples=150)
KEYS = st.one_of(
    st.integers(0, 120).map(str),
    st.text("0a1é\0", max_size=3),
    st.tuples(st.integers(0, 12), st.integers(0, 2)).map(lambda parts: '["{}","{}"]'.format(*parts)),
)
DIGESTS = st.sampled_from([b"a" * 16, b"b" * 16])
REVISIONS = st.integers(1, 6)
PLAIN = st.builds(Entry, DIGESTS, REVISIONS)
ENTRIES = st.one_of(
    PLAIN,
    st.builds(Entry, DIGESTS, REVISIONS, memo=st.just(b"7")),
    st.builds(Entry, DIGESTS | st.just(DELETED), REVISIONS, in_doubt=st.booleans(), repair=st.integers(0, 1)),
    st.builds(Entry, DIGESTS, REVISIONS, must_resend=st.just(True)),
)


class Rows(dict):
    async def load(self, row_ids):
        return [self.get(row_id) for row_id in row_ids]

    async def after(self, row_id, limit):
        return sorted(item for item in self.items() if item[0] > row_id)[:limit]

    async def save(self, ledger):
        changed = await ledger.changed_rows()
        self.update(changed)
        for row_id in [row_id for row_id, sealed in changed.items() if sealed is None]:
            del self[row_id]
        ledger.saved(changed)
        ledger.trim(0)


@pytest.fixture(autouse=True, scope="module")
def _tiny_nodes():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("LEAF_BYTES", 50), ("MOST_CHILDREN", 3), ("ROWS_A_SCAN", 2)):
            patch.setattr(tree, name, value)
        patch.setattr(seen, "MOST_RANGES", 3)
        yield


@seeded
@given(
    st.lists(st.dictionaries(KEYS, st.none() | ENTRIES, max_size=40) | st.dictionaries(KEYS, PLAIN), max_size=6),
    st.booleans(),
)
def test_a_ledger_holds_what_was_put_into_it(checkpoints, is_tree):
    async def check():
        cursor, rows, expected = Cursor(tree=Tree() if is_tree else None), Rows(), {}
        for changes in [*checkpoints, None]:
            ledger = open_ledger(CODEC, cursor, rows)
            changes = dict.fromkeys(expected) if changes is None else changes
            for key, entry in changes.items():
                is_plain = entry and key not in expected and entry == Entry(entry.digest or None, entry.revision)
                ledger.confirm([key], [entry.digest], entry.revision) if is_plain else ledger.put(key, entry)
            expected = {key: entry for key, entry in (expected | changes).items() if entry}
            await rows.save(ledger)
            known = await ledger.look_up(list(expected | changes))
            assert {key: known.get(key) for key in expected | changes} == dict.fromkeys(changes) | expected
            scanned = [(key, entries.get(key)) async for entries in ledger.scan() for key in entries.digests]
            assert (len(scanned), dict(scanned)) == (len(expected), expected)
        assert rows == {}

    asyncio.run(check())


@seeded
@given(st.sets(st.integers(0, 150), min_size=1), st.data())
def test_a_pass_in_any_order_misses_just_the_keys_that_it_did_not_find(numbers, data):
    keys = [str(number) for number in sorted(numbers)]
    gone = data.draw(st.sets(st.sampled_from(keys)))
    found = [key for key in keys if key not in gone]
    found = data.draw(st.just(found) | st.permutations(found))
    size = data.draw(st.integers(1, 30))

    async def check():
        rows, current = Rows(), Pass(UUID(int=1), 0, 0, True, first_revision=2)
        ledger = open_ledger(CODEC, Cursor(tree=Tree()), rows)
        ledger.confirm(keys, [b"a" * 16] * len(keys), 1)
        await rows.save(ledger)
        for start in range(0, len(found), size):
            page, before = found[start : start + size], found[start - 1 : start]
            runs = seen.runs_of(await ledger.look_up(page + before), page, before)
            current.seen, left_over = seen.add_runs(current.seen, runs)
            ledger.mark_seen(left_over, 1)
            await rows.save(ledger)
        return {key async for entries in ledger.scan(current.seen) for key in seen.unseen(entries, current, 1)}

    assert asyncio.run(check()) == gone


@seeded
@given(st.lists(KEYS) | st.lists(st.text("019")) | st.lists(st.text("19,", max_size=3)) | st.lists(st.text('1a"[²')))
def test_the_quick_order_is_that_of_the_sort_keys(keys):
    assert in_order(keys) == [sorted(keys, key=sort_key)]


@seeded
@given(
    st.dictionaries(KEYS, st.tuples(DIGESTS, st.none() | ENTRIES, st.booleans())),
    st.builds(
        Rules, st.booleans(), *[st.sampled_from([0, 0, 3])] * 3, full_passes=st.just(1), reconciling=st.booleans()
    ),
)
def test_columns_and_rules_agree_on_every_record_that_the_columns_decide(records, rules):
    known, marks = Entries(), {}
    for key, (digest, entry, is_parked) in records.items():
        known.put(key, entry)
        if is_parked:
            marks[key] = ParkedMark(digest, UUID(int=1), UUID(int=1), None, False, False, False, 0, 0, False)
    keys, digests = list(records), [digest for digest, _, _ in records.values()]
    differs, singled = sort_out(keys, digests, known, marks, rules)
    for index in set(range(len(keys))) - set(singled):
        entry = known.get(keys[index])
        assert rules.action(digests[index], entry, marks.get(keys[index])) is (
            Action.SEND if differs[index] else Action.LEAVE
        )
        # What is sent by columns carries no memo and no doubt, and what is left by them has nothing to be cleared.
        assert entry is None or entry == Entry(
            entry.digest, entry.revision, memo=None if differs[index] else entry.memo
        )
