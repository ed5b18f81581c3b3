"""DALI, torchvision and webdataset at their best, as a program that runs epochs on request.

They may need an environment of their own, so this imports nothing of fastload. The argument is
JSON that names a peer and its options. Each line of input asks for an epoch, and gets a line back.
"""

import importlib
import json
import os
import random
import sys
import tarfile
from collections import deque
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

import numpy as np

from image_epochs import MEAN, SIZE, STD, Pair, summary

Epochs = Callable[[], Iterator[Pair]]


def _dali_views(nvidia: Any, jpeg: Any, recipe: str) -> list[Any]:
    """Decoding is fused with the crop, unless two views can share it."""
    fn, types = nvidia.fn, nvidia.types
    box = {"random_area": [0.08, 1], "random_aspect_ratio": [3 / 4, 4 / 3]}
    if recipe == "SimCLR":
        whole = fn.decoders.image(jpeg, use_fast_idct=True)
        return [_dali_simclr(fn, fn.random_resized_crop(whole, size=SIZE, **box)) for _ in range(2)]
    image = fn.decoders.image_random_crop(jpeg, use_fast_idct=True, **box)
    if recipe == "crop":
        return [fn.resize(image, size=[SIZE, SIZE], interp_type=types.INTERP_LINEAR)]
    policy = nvidia.auto_aug.rand_augment
    image = fn.resize(image, size=[SIZE, SIZE], interp_type=types.INTERP_CUBIC)
    return [policy.rand_augment(image, n=2, m=9, fill_value=0, interp_type=types.INTERP_NN)]


def _dali_simclr(fn: Any, image: Any) -> Any:
    """DALI's jitter is one matrix, which is cheaper than torchvision's four steps."""
    if fn.random.coin_flip(probability=0.8):
        names = ["brightness", "contrast", "saturation"]
        factors = {name: fn.random.uniform(range=[0.2, 1.8]) for name in names}
        image = fn.color_twist(image, hue=fn.random.uniform(range=[-72, 72]), **factors)
    if fn.random.coin_flip(probability=0.2):
        image = fn.saturation(image, saturation=0)
    if fn.random.coin_flip():
        image = fn.gaussian_blur(image, sigma=fn.random.uniform(range=[0.1, 2]))
    return image


def dali(paths: list[str], count: int, batch: int, threads: int, recipe: str = "crop") -> Epochs:
    """Flipping is fused with normalising."""
    nvidia: Any = importlib.import_module("nvidia.dali")
    importlib.import_module("nvidia.dali.auto_aug.rand_augment")
    fn, types = nvidia.fn, nvidia.types
    # Running ahead would do part of an epoch while another contender is being timed. On the CPU
    # alone there is no second stage to overlap with, and each step still uses every thread.
    options = {"exec_async": False, "exec_pipelined": False, "exec_dynamic": False}

    def graph() -> tuple[Any, ...]:
        jpeg, label = fn.readers.webdataset(paths=paths, ext=["jpg", "cls"], pad_last_batch=True)
        views = [
            fn.crop_mirror_normalize(
                view,
                mean=[255 * each for each in MEAN],
                std=[255 * each for each in STD],
                mirror=fn.random.coin_flip(),
                dtype=types.FLOAT,
                output_layout="CHW",
            )
            for view in _dali_views(nvidia, jpeg, recipe)
        ]
        return label, *views

    define = nvidia.pipeline_def(graph, enable_conditionals=recipe != "crop", **options)
    pipeline = define(batch_size=batch, num_threads=threads, device_id=None, seed=0)
    pipeline.build()

    def epoch() -> Iterator[Pair]:
        for _ in range(count // batch):
            digits, *views = pipeline.run()
            # The batch is left in DALI's own buffer, since its framework plugins need no copy.
            for images in views:
                yield images.as_tensor(), digits.as_array() - ord("0")

    return epoch


def _loader(dataset: Any, threads: int, **options: Any) -> Epochs:
    data: Any = importlib.import_module("torch.utils.data")
    loader = data.DataLoader(
        dataset,
        num_workers=threads,
        persistent_workers=True,
        multiprocessing_context="fork",
        **options,
    )
    return lambda: iter(loader)


def _normalising(images: Any) -> Any:
    std = images.new_tensor(STD, dtype=float).float()[:, None, None]
    mean = std.new_tensor(MEAN)[:, None, None]
    return images.float().mul_(1 / (255 * std)).sub_(mean / std)


def webdataset(paths: list[str], count: int, batch: int, threads: int) -> Epochs:
    """Images stay uint8 tensors, for which torchvision has its fastest resize, until the end."""
    torch, wds, io, v2 = map(
        importlib.import_module,
        ["torch", "webdataset", "torchvision.io", "torchvision.transforms.v2"],
    )
    augment = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()])

    def decoded(sample: dict[str, bytes]) -> Pair:
        image = io.decode_jpeg(torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8))
        return _normalising(augment(image)), int(sample["cls"])

    samples = wds.WebDataset(paths, shardshuffle=False, empty_check=False).map(decoded)
    return _loader(samples, threads, batch_size=batch)


def cifar(paths: list[str], count: int, batch: int, threads: int) -> Epochs:
    """The images are tensors in memory, and a whole batch is normalised at once."""
    torch, v2 = map(importlib.import_module, ["torch", "torchvision.transforms.v2"])
    records = np.concatenate([np.fromfile(path, np.uint8) for path in paths]).reshape(count, -1)
    images = torch.from_numpy(records[:, 1:].reshape(-1, 3, 32, 32).copy())
    augment = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])

    def collated(rows: list[int]) -> Pair:
        stacked = torch.stack([augment(images[row]) for row in rows])
        return _normalising(stacked), torch.from_numpy(records[rows, 0]).long()

    return _loader(range(count), threads, batch_size=batch, shuffle=True, collate_fn=collated)


def _pillow_blur(picture: Any) -> Any:
    """Pillow's blur is far quicker than torchvision's, so recipes for pictures use it."""
    gaussian = importlib.import_module("PIL.ImageFilter").GaussianBlur
    return picture.filter(gaussian(random.uniform(0.1, 2))) if random.random() < 0.5 else picture


def augmented(
    paths: list[str], count: int, batch: int, threads: int, recipe: str, tensors: str
) -> Epochs:
    """The JPEGs are in memory, and each image is normalised in its place in the batch.

    `tensors` says for how long an image is a tensor rather than Pillow's picture: "never", for the
    "crop", or "always".
    """
    torch, io, v2, pillow = map(
        importlib.import_module,
        ["torch", "torchvision.io", "torchvision.transforms.v2", "PIL.Image"],
    )
    members: list[bytes] = []
    for path in paths:
        with tarfile.open(path) as tar:
            members += [file.read() for each in tar if (file := tar.extractfile(each))]
    jpegs, labels = members[::2], torch.tensor([*map(int, members[1::2])])
    if recipe == "RandAugment":
        views, interpolation, ops = 1, "BICUBIC", [v2.RandAugment()]
    else:
        views, interpolation = 2, "BILINEAR"
        blur = v2.RandomApply([v2.GaussianBlur(13)]) if tensors == "always" else _pillow_blur
        jitter = v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)
        ops = [jitter, v2.RandomGrayscale(0.2), blur]
    crop = v2.RandomResizedCrop(SIZE, interpolation=v2.InterpolationMode[interpolation])
    steps = [crop, v2.RandomHorizontalFlip(), *ops]
    if tensors == "crop":
        steps.insert(1, v2.ToPILImage())
    if tensors != "always":
        steps.append(v2.PILToTensor())
    augment = v2.Compose(steps)

    def decoded(jpeg: bytes) -> Any:
        if tensors == "never":
            return pillow.open(BytesIO(jpeg))
        return io.decode_jpeg(torch.frombuffer(bytearray(jpeg), dtype=torch.uint8))

    def collated(rows: list[int]) -> Pair:
        sources = (decoded(jpegs[row]) for row in rows)
        # This is how default_collate saves the copy on the way to the main process.
        storage = torch.UntypedStorage._new_shared(len(rows) * views * 3 * SIZE * SIZE * 4)
        images = torch.empty(0).set_(storage).view(len(rows), views, 3, SIZE, SIZE)
        for places, source in zip(images, sources, strict=True):
            for place in places:
                _normalising(place.copy_(augment(source)))
        return images.flatten(0, 1), labels[rows].repeat_interleave(views)

    return _loader(range(count), threads, batch_size=batch, shuffle=True, collate_fn=collated)


def masked(paths: list[str], count: int, batch: int, threads: int, tensors: str) -> Epochs:
    """The files are in memory, and one box and one flip serve an image and its mask.

    Pillow decodes and scales the mask, since torchvision is slower at both. `tensors` says whether
    the image is one "always" or "never".
    """
    torch, io, v2, pillow = map(
        importlib.import_module,
        ["torch", "torchvision.io", "torchvision.transforms.v2", "PIL.Image"],
    )
    with tarfile.open(paths[0]) as tar:
        members = [file.read() for each in tar if (file := tar.extractfile(each))]
    jpegs, pngs = members[::2], members[1::2]
    crop, functional = v2.RandomResizedCrop(SIZE), v2.functional

    def augmented_pair(row: int) -> Pair:
        mask = pillow.open(BytesIO(pngs[row]))
        top, left, height, width = crop.make_params([mask]).values()
        box = (left, top, left + width, top + height)
        mask = functional.pil_to_tensor(mask.resize((SIZE, SIZE), pillow.NEAREST, box))[0]
        if tensors == "never":
            picture = pillow.open(BytesIO(jpegs[row])).resize((SIZE, SIZE), pillow.BILINEAR, box)
            image = functional.pil_to_tensor(picture)
        else:
            image = io.decode_jpeg(torch.frombuffer(bytearray(jpegs[row]), dtype=torch.uint8))
            image = functional.resized_crop(image, top, left, height, width, [SIZE, SIZE])
        return (image.flip(-1), mask.flip(-1)) if random.random() < 0.5 else (image, mask)

    def shared(dtype: Any, *shape: int) -> Any:
        storage = torch.UntypedStorage._new_shared(int(np.prod(shape)) * dtype.itemsize)
        return torch.empty(0, dtype=dtype).set_(storage).view(shape)

    def collated(rows: list[int]) -> Pair:
        images = shared(torch.float32, len(rows), 3, SIZE, SIZE)
        masks = shared(torch.int64, len(rows), SIZE, SIZE)
        for k, row in enumerate(rows):
            image, masks[k] = augmented_pair(row)
            _normalising(images[k].copy_(image))
        return images, masks

    return _loader(range(count), threads, batch_size=batch, shuffle=True, collate_fn=collated)


PEERS: list[Callable[..., Epochs]] = [dali, webdataset, cifar, augmented, masked]


def serve(peer: str, **options: Any) -> None:
    # Whatever the libraries print must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        epoch = {each.__name__: each for each in PEERS}[peer](**options)
    except ModuleNotFoundError as error:
        print(json.dumps({"missing": error.name}), file=answers)
        return
    print("{}", file=answers)
    for request in sys.stdin:
        if request.strip() == "summary":
            print(json.dumps({k: v.tolist() for k, v in summary(epoch()).items()}), file=answers)
        else:
            deque(epoch(), maxlen=0)
            print("{}", file=answers)


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))
