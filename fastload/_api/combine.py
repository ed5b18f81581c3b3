"""`concat` and `mix`: several datasets as one."""

from collections.abc import Iterable, Mapping

from fastload._dataset.dataset import Dataset
from fastload._dataset.joining import concat_of, joinable, mix_of


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """A view of several datasets, end to end.

    Parameters
    ----------
    datasets
        At least one. Their formats may differ, but their schemas after `convert` must agree.

    Examples
    --------
    >>> fl.concat([fl.open(np.arange(3)), fl.open(np.arange(10, 12))])[:]
    array([ 0,  1,  2, 10, 11])
    """
    return concat_of(joinable(datasets))


def mix(
    datasets: Iterable[Dataset],
    weights: Iterable[float] | Mapping[int, Iterable[float]],
    *,
    length: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
) -> Dataset:
    """A view that draws from several datasets in proportion to weights. It builds no index.

    In every prefix, each of K datasets is within `1 + log2(K)` records of its exact share. A
    dataset repeats no record until it has given them all.

    Parameters
    ----------
    datasets
        As for `concat`.
    weights
        One for each dataset. They needn't add up to 1, and a dataset with a weight of 0 is unused.
        Or a dict of such lists, by the position at which each starts. Each dataset then goes on
        where it was, and the bound above holds from each of those positions.
    length
        The number of records, by default the sum of the datasets' lengths. A greater length
        extends the same sequence.
    shuffle
        Whether each pass over a dataset has a new order, or the dataset's own.
    seed
        Chooses those orders.

    Examples
    --------
    >>> low, high = fl.open(np.arange(4)), fl.open(np.arange(100, 102))
    >>> fl.mix([low, high], [2, 1], length=9, shuffle=False)[:]
    array([  0, 100,   1,   2, 101,   3,   0, 100,   1])
    >>> fl.mix([low, high], {0: [1, 0], 2: [1, 1]}, length=6, shuffle=False)[:]
    array([  0,   1,   2, 100,   3, 101])
    """
    return mix_of(joinable(datasets), weights, length, shuffle, seed)
