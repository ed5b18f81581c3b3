"""What the image rows' contenders share: the recipes' constants, and a summary of an epoch."""

from collections.abc import Iterable
from typing import Any

import numpy as np

SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MOST_LABELS = 10

Pair = tuple[Any, Any]


def summary(epoch: Iterable[Pair]) -> dict[str, Any]:
    """What doesn't depend on the random crops: for each label, its count and its mean colour."""
    counts, sums, shapes = np.zeros(MOST_LABELS), np.zeros((MOST_LABELS, 3)), set()
    for pair in epoch:
        images, labels = np.asarray(pair[0]), np.asarray(pair[1])
        if labels.ndim == 3:
            # These are masks, and each id ends in its photograph's label.
            assert labels.shape[1:] == (SIZE, SIZE) and labels.dtype == np.int64
            assert not np.ptp(labels % MOST_LABELS, axis=(1, 2)).any()
            labels = labels[:, 0, 0] % MOST_LABELS
        labels = labels.ravel()
        assert images.dtype == np.float32
        # TensorFlow's images have their channels last, which saves it a transposition.
        images = images if images.shape[1] == 3 else images.transpose(0, 3, 1, 2)
        shapes.add(images.shape[1:])
        np.add.at(counts, labels, 1)
        np.add.at(sums, labels, images.mean((2, 3), np.float64))
    means = sums / np.maximum(counts, 1)[:, None]
    return {"shapes": np.array(sorted(shapes)), "counts": counts, "means": means}
