"""The results of ops and the distribution of their choices, against torchvision's."""

import numpy as np
import PIL.Image
import pytest
from augmented import augment, colours, erased_boxes, which

from fastload.ops import Blur, ColorJitter, Grayscale, RandAugment, Solarize

v2 = pytest.importorskip("torchvision.transforms.v2")
torch = pytest.importorskip("torch")


def draws(transform, pixels, count=1, as_tensor=False):
    torch.manual_seed(0)
    if as_tensor:
        image = torch.from_numpy(pixels).permute(2, 0, 1)
        return np.array([transform(image).permute(1, 2, 0).numpy() for _ in range(count)])
    return np.array([transform(PIL.Image.fromarray(pixels)) for _ in range(count)])


def assert_same_distribution(ours, theirs):
    """The Kolmogorov-Smirnov test, which like samples fail once in ten thousand times."""
    points = np.union1d(ours, theirs)
    ranks = [np.searchsorted(np.sort(sample), points, "right") for sample in (ours, theirs)]
    assert abs(ranks[0] - ranks[1]).max() < 3.15 * np.sqrt(len(ours))


@pytest.mark.parametrize(
    ("op", "transform"),
    [
        (ColorJitter(brightness=(1.3, 1.3)), v2.ColorJitter(brightness=(1.3, 1.3))),
        (ColorJitter(contrast=(0.6, 0.6)), v2.ColorJitter(contrast=(0.6, 0.6))),
        (ColorJitter(saturation=(1.4, 1.4)), v2.ColorJitter(saturation=(1.4, 1.4))),
        (ColorJitter(hue=(-0.1, -0.1)), v2.ColorJitter(hue=(-0.1, -0.1))),
        (ColorJitter(hue=(0.4, 0.4)), v2.ColorJitter(hue=(0.4, 0.4))),
        (Grayscale(1), v2.RandomGrayscale(1)),
        (Blur(0.4), v2.GaussianBlur(23, 0.4)),
        (Blur(2), v2.GaussianBlur(23, 2)),
        (Solarize(128, 1), v2.RandomSolarize(128, 1)),
    ],
)
def test_results_are_within_a_level_of_those_for_tensors(op, transform):
    pixels = colours(41, 67)
    expected = draws(transform, pixels, as_tensor=True)
    np.testing.assert_allclose(augment(pixels, [op]), expected.astype(int), atol=1)


@pytest.mark.parametrize("magnitude", [3, 9, 15, 30])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_rand_augment_gives_the_same_images_as_often(magnitude, mode):
    pixels = np.asarray(PIL.Image.fromarray(colours(24, 31)).convert(mode))
    theirs = draws(v2.RandAugment(1, magnitude), pixels, 2000)
    ours = augment(pixels, [RandAugment(1, magnitude)], 2000)
    outcomes = np.unique(theirs, axis=0)
    counts = [np.bincount(which(results, outcomes)) for results in (ours, theirs)]
    assert (abs(counts[0] - counts[1]) < 4 * np.sqrt(counts[0] + counts[1])).all()


@pytest.mark.parametrize(
    ("op", "transform"),
    [
        (ColorJitter(0.8, 0.8, 0.8, 0.2), v2.ColorJitter(0.8, 0.8, 0.8, 0.2)),
        (Grayscale(), v2.RandomGrayscale()),
        (Blur(), v2.GaussianBlur(23)),
        (Solarize(100), v2.RandomSolarize(100)),
        (RandAugment(), v2.RandAugment()),
    ],
)
def test_colours_and_contrast_have_the_same_distribution(op, transform):
    pixels = colours(24, 31)
    # Pillow's pictures are rounded as ours are, but only tensors get an exact hue.
    theirs = draws(transform, pixels, 2000, as_tensor=isinstance(op, ColorJitter))
    ours = augment(pixels, [op], 2000)
    for samples in zip(*(each.std((1, 2)).round().T for each in (ours, theirs)), strict=True):
        assert_same_distribution(*samples)
    for samples in zip(*(each.mean((1, 2)).round().T for each in (ours, theirs)), strict=True):
        assert_same_distribution(*samples)


@pytest.mark.parametrize(
    ("height", "width", "options"),
    [(75, 100, {}), (120, 20, {}), (8, 8, {}), (40, 50, {"scale": (0.1, 0.4), "ratio": (0.5, 1)})],
)
def test_erased_boxes_have_the_same_distribution(height, width, options):
    torch.manual_seed(0)
    erasing, image = v2.RandomErasing(1, **options), torch.empty(3, height, width)
    drawn = [erasing.make_params([image]) for _ in range(4000)]
    theirs = [[0 if box["v"] is None else box[key] for box in drawn] for key in "ijhw"]
    for samples in zip(erased_boxes(height, width, 4000, **options).T, theirs, strict=True):
        assert_same_distribution(*samples)
