"""Spans in memory are found where a plain list of their bytes has them."""

import numpy as np
import pytest

from fastload._kernels.locate import Ranges
from fastload._kernels.spans import Inventory, relocated, spans_of
from fastload._values.runs import BYTEWISE


def ranges_of(*entries):
    shards, starts, sizes = np.array(entries, np.int64).reshape(-1, 3).T.copy()
    return Ranges(shards, starts, sizes, 0)


def inventory_of(entries, gap=0):
    return Inventory(spans_of(ranges_of(*entries), BYTEWISE), gap)


def test_near_spans_of_one_shard_are_merged_and_laid_end_to_end():
    inventory = inventory_of([(1, 0, 4), (0, 30, 5), (0, 2, 10), (0, 4, 2), (0, 15, 1)], gap=3)
    assert inventory.spans.T.tolist() == [[0, 2, 16, 0], [0, 30, 35, 14], [1, 0, 4, 19]]
    assert inventory.size == 23


def test_shards_and_offsets_may_both_be_huge():
    entries = [(1 << 30, 1 << 60, 8), (5, 1 << 60, 8)]
    found = relocated([inventory_of(entries)], ranges_of(*entries), BYTEWISE)
    assert found.positions.tolist() == [8, 0]


def test_empty_inventory_has_nothing():
    assert inventory_of([]).size == 0
    assert relocated([inventory_of([])], ranges_of((0, 0, 1)), BYTEWISE) is None
    assert relocated([inventory_of([])], ranges_of(), BYTEWISE).positions.tolist() == []


def test_entry_that_two_inventories_share_between_them_is_in_neither():
    halves = [inventory_of([(0, 0, 4)]), inventory_of([(0, 4, 4)])]
    assert relocated(halves, ranges_of((0, 3, 2)), BYTEWISE) is None


@pytest.mark.parametrize("count", [1, 7, 5000])
def test_relocated_entries_have_their_own_bytes(count):
    rng = np.random.default_rng(count)
    entries = rng.integers([0, 0, 1], [4, 20 * count, 30], (count, 3)).tolist()
    inventories = [inventory_of(entries[k::3], gap=k) for k in range(3)]
    contents = [
        [(shard, at) for shard, start, stop, _ in each.spans.T for at in range(start, stop)]
        for each in inventories
    ]
    found = relocated(inventories, ranges_of(*entries), BYTEWISE)
    for (shard, start, size), k, at in zip(entries, found.shards, found.positions, strict=True):
        assert contents[k][at : at + size] == [(shard, start + i) for i in range(size)]
    for missing in (4, 0, 1), (0, -1, 1), (0, 20 * count + 30, 1):
        assert relocated(inventories, ranges_of(*entries, missing), BYTEWISE) is None
