"""The fuzzer's targets pass on their seeds, so that they keep working between runs of it."""

import pytest
from fuzz_targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_their_halves_pass_the_targets_checks(name):
    if name in ("arrow", "parquet"):
        pytest.importorskip("pyarrow")
    target, make_seeds = TARGETS[name]
    seeds = list(make_seeds())
    assert seeds
    for seed in seeds:
        target(seed)
        target(seed[: len(seed) // 2])
