"""Outside `batches`, random crops follow torch's generator."""

import numpy as np
import pytest

import fastload as fl

torch = pytest.importorskip("torch")

SAME_PICTURES = np.tile(np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8), (8, 1, 1))
CROP = fl.Image(8, crop="random-resized", flip=True)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_data_loader_repeats_its_crops_after_manual_seed(workers, persistent):
    def two_epochs(seed):
        torch.manual_seed(seed)
        ds = fl.open(SAME_PICTURES, convert=CROP)
        loader = torch.utils.data.DataLoader(
            ds, 2, num_workers=workers, persistent_workers=persistent
        )
        return [image.numpy().tobytes() for _ in range(2) for batch in loader for image in batch]

    crops = two_epochs(0)
    assert two_epochs(0) == crops
    assert len({*crops, *two_epochs(1)}) == 32


def test_indexing_follows_manual_seed():
    ds = fl.open(SAME_PICTURES, convert=CROP)
    torch.manual_seed(0)
    first, second = ds[0], ds[0]
    torch.manual_seed(0)
    assert np.array_equal(ds[0], first)
    assert not np.array_equal(first, second)


def test_fixed_crops_and_batches_leave_torchs_generator_alone():
    state = torch.get_rng_state()
    fl.open(SAME_PICTURES, convert=fl.Image(8))[0]
    list(fl.open(SAME_PICTURES, convert=CROP).batches(4, seed=0))
    assert torch.equal(torch.get_rng_state(), state)
