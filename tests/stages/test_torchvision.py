"""The geometry of crops and their distribution, against torchvision's."""

import numpy as np
import PIL.Image
import pytest
from pictures import boxes, difference, random_pixels, render

from fastload._values.image import Image

v2 = pytest.importorskip("torchvision.transforms.v2")
torch = pytest.importorskip("torch")


def distance(ours, theirs):
    """The Kolmogorov-Smirnov statistic of two samples of one size."""
    points = np.union1d(ours, theirs)
    ranks = [np.searchsorted(np.sort(sample), points, "right") for sample in (ours, theirs)]
    return abs(ranks[0] - ranks[1]).max() / len(ours)


@pytest.mark.parametrize(
    ("height", "width", "options"),
    [(75, 100, {}), (120, 20, {}), (5, 4, {}), (40, 90, {"scale": (0.6, 1), "ratio": (0.5, 1.6)})],
)
def test_random_resized_boxes_have_torchvisions_distribution(height, width, options):
    torch.manual_seed(0)
    crop, picture = v2.RandomResizedCrop(1, **options), torch.empty(3, height, width)
    drawn = [crop.get_params(picture, crop.scale, crop.ratio) for _ in range(4000)]
    left, top, right, bottom = boxes(height, width, 4000, **options).T
    samples = [
        (y, x, tall, wide, tall * wide, wide / tall)
        for y, x, tall, wide in ((top, left, bottom - top, right - left), np.transpose(drawn))
    ]
    # Two samples of one distribution are this far apart about once in ten thousand times.
    assert max(map(distance, *samples)) < 0.05


def test_centre_crop_is_torchvisions_resize_and_center_crop():
    for height, width, resize, *size in np.random.default_rng(0).integers(4, 70, (300, 5)).tolist():
        pixels = random_pixels(height, width, 3)
        expected = v2.CenterCrop(size)(v2.Resize(resize)(PIL.Image.fromarray(pixels)))
        assert difference(render(Image(size, resize=resize), pixels[None])[0], expected).max() <= 1
