"""The batch states and pickles that release 0.2.0 stored, and the files that those refer to.

Run as a program with that release (commit 68578d9) installed, it writes the samples, and beside
them what the release went on to read. They are never written again.
"""

import json
import os
import pickle
import shutil
import tempfile
from itertools import islice, product
from pathlib import Path
from unittest import mock

import numpy as np

import fastload as fl

HERE = Path(__file__).parent.absolute()
# A pickled dataset remembers when its files were last modified.
MODIFIED = 1_700_000_000
SHUFFLES = {"ordered": False, "shuffled": True, "blocks": "blocks"}
FOLDERS = {
    "pets": ["cat", "dog"],
    "birds": ["hen", "owl"],
    "single": ["cat"],
    "numeric": ["1", "10", "2"],
    "splits": ["train", "val"],
}


def lay_out_files():
    """Put the data files in the working directory."""
    for name in ("npy", "npz", "safetensors", "tfrecord", "webdataset"):
        shutil.copy(HERE.parent / f"sample.{name}", f"sample.{name}")
    shutil.copytree(HERE.parent / "megatron", "megatron")
    for k, rows in enumerate([range(23), range(23, 60)]):
        Path(f"rows-{k}.bin").write_bytes(np.array(rows, "<u2").tobytes())
    for folder, classes in FOLDERS.items():
        for label, name in enumerate(classes):
            Path(folder, name).mkdir(parents=True)
            for k in range(3):
                shutil.copy(HERE / f"{(label + k) % 3}.png", Path(folder, name, f"{k}.png"))
    for path in Path().rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))


def plain(value):
    """Records or a batch as JSON holds them."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, bytes):
        return value.hex()
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def rows():
    return fl.open(["rows-0.bin", "rows-1.bin"], format=fl.Layout("<u2"), convert="int64")


def numbers(start, stop):
    return fl.open(np.arange(start, stop, dtype="int64"))


def documents():
    offsets = np.cumsum([0, 3, 9, 1, 0, 14, 7, 2, 11, 5, 8])
    return fl.open(fl.Ragged(np.arange(60, dtype="int32"), offsets))


def pets(**options):
    return fl.open("pets", convert={"image": fl.Image(2, mode="L", flip=True, **options)})


def mixed(**options):
    return fl.mix([rows(), numbers(100, 109)], [3, 1], length=30, **options)


DATASETS = {
    "files": rows,
    "fields": lambda: fl.open({"x": np.arange(25, dtype="i2"), "y": np.arange(25) % 3 == 0}),
    "ragged": documents,
    "slice": lambda: rows().select(slice(50, 5, -2)),
    "picked": lambda: rows().select([k * 7 % 60 for k in range(20)]),
    "shuffled": lambda: rows().shuffled(4),
    "split": lambda: rows().shuffled().split([0.6, 0.4])[1],
    "numbered": lambda: rows().select(range(10, 30)).numbered("id"),
    "pack": lambda: documents().pack(4, step=3),
    "pack-shuffled": lambda: documents().shuffled(1).pack(4),
    "windows": lambda: rows().windows(3),
    "concat": lambda: fl.concat([numbers(100, 109), rows().select(range(15))]),
    "concat-nested": lambda: fl.concat(
        [fl.concat([numbers(0, 5), fl.concat([numbers(10, 17), numbers(20, 23)])]), numbers(30, 39)]
    ),
    "mix": lambda: mixed(seed=3),
    "mix-in-order": lambda: mixed(shuffle=False),
    "mix-numbered": lambda: mixed().numbered(),
    "random-crops": lambda: fl.concat([pets(crop="random", pad=1)] * 3),
    "resized-crops": lambda: fl.concat([pets(crop="random-resized")] * 3),
}


def draw(batch, rng):
    # numpy keeps a bit generator's stream stable, but not what its distributions make of it.
    return {"rows": batch, "draw": int(rng.bit_generator.random_raw())}


def jobs():
    """The dataset and the options of `batches` for each stored state."""
    for kind, shuffle in SHUFFLES.items():
        options = {"batch_size": 3, "shuffle": shuffle, "seed": 7}
        for name, make in DATASETS.items():
            yield f"{name}-{kind}", make, options
        yield f"transform-{kind}", rows, options | {"transform": draw}
        ends = {
            "drop": {"drop_last": True},
            "keep": {"drop_last": False},
            "pad": {"pad_last": True},
        }
        for name, end, rank in product(["files", "mix"], ends, [0, 2]):
            ranks = {"rank": rank, "world_size": 3} | ends[end]
            yield f"{name}-{kind}-{end}-rank{rank}", DATASETS[name], options | ranks
        yield f"pad-{kind}", DATASETS["fields"], options | {"pad_last": True}
        ranks = {"rank": 1, "world_size": 2, "drop_last": False}
        yield f"crops-{kind}-rank1", DATASETS["random-crops"], options | ranks


JOBS = {name: (make, options) for name, make, options in jobs()}


def begun(batches, steps=2):
    batches.set_epoch(3)
    list(islice(batches, steps))
    return batches


def loaded(make):
    batches = make()
    batches.load_state_dict(begun(make()).state_dict())
    return batches


def after_an_epoch(batches):
    list(batches)
    return batches


def loader(ds, *arguments, **options):
    from fastload.torch import Loader

    return Loader(ds, *arguments, **options)


def caught(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (ValueError, AssertionError) as error:
        return error


def dask_array():
    from fastload.dask import to_array

    return to_array(DATASETS["fields"](), field="x", chunks=10)


PICKLED_DATASETS = {name: make for name, make in DATASETS.items() if "crops" not in name} | {
    "image-folder": lambda: fl.open("pets"),
    "image-folder-classes": lambda: fl.open("pets", classes=["dog", "ant", "cat"], fields="label"),
    "image-folder-decoded": lambda: fl.open("pets", convert={"image": fl.Image(2, crop=None)}),
    "image-folder-single": lambda: fl.open("single", fields="label"),
    "image-folder-numeric": lambda: fl.open("numeric", fields="label"),
    "image-folder-splits": lambda: fl.open("splits", fields="label"),
    "concat-of-other-classes": lambda: fl.concat(
        [fl.open(name, fields="label") for name in ("pets", "birds")]
    ),
    "mix-of-other-classes": lambda: fl.mix(
        [fl.open(name, fields="label") for name in ("pets", "birds")], [1, 1]
    ),
    "columns-cut-apart": lambda: fl.open(
        {"x": ["rows-0.bin", "rows-1.bin"], "y": ["rows-1.bin", "rows-0.bin"]},
        format=fl.Layout("<u2"),
    ),
    "megatron": lambda: fl.open("megatron/sample.idx"),
    "webdataset": lambda: fl.open("sample.webdataset", format="webdataset"),
    "tfrecord": lambda: fl.open("sample.tfrecord", on_error="skip", cache_dir="cache", mmap=False),
    "stacked": lambda: fl.open(["sample.npy"] * 2, stack=True, threads=1),
}
PICKLED_BATCHES = {
    "batches-fresh": lambda: rows().batches(8, shuffle=True, seed=5, prefetch=0),
    "batches-begun": lambda: begun(rows().batches(8, shuffle=True)),
    "batches-loaded": lambda: loaded(lambda: rows().batches(8, shuffle=True, drop_last=True)),
    "batches-finished": lambda: after_an_epoch(rows().batches(8, shuffle=True)),
    "batches-blocks": lambda: begun(rows().batches(8, shuffle="blocks")),
    "batches-blocks-loaded": lambda: loaded(
        lambda: rows().batches(4, shuffle="blocks", rank=1, world_size=2, pad_last=True)
    ),
    # The transform is one that any program can import: it calls `slice(batch, rng)`.
    "batches-transform": lambda: loaded(lambda: rows().batches(8, shuffle=True, transform=slice)),
    "batches-mix": lambda: loaded(lambda: mixed().batches(4)),
    "batches-mix-shuffled": lambda: loaded(lambda: mixed().batches(4, shuffle=True)),
    "batches-crops": lambda: loaded(lambda: DATASETS["random-crops"]().batches(4, shuffle=True)),
    "loader-fresh": lambda: loader(rows(), 8, shuffle=True),
    "loader-begun": lambda: begun(loader(rows(), 8, shuffle="blocks", device="cpu")),
    "loader-loaded": lambda: loaded(lambda: loader(mixed(), 4, shuffle=True, drop_last=True)),
    "loader-ranks": lambda: loaded(lambda: loader(rows(), 4, rank=1, world_size=2, pad_last=True)),
}
PICKLED_VALUES = {
    "image": lambda: fl.Image(
        (4, 6), crop="random-resized", scale=(0.5, 1), flip=True, convert=fl.Convert("f4", std=2)
    ),
    "image-plain": fl.Image,
    "layout": lambda: fl.Layout([("n", "u1"), ("xy", ">f8", ("n", 2))], header=[("k", "<u4")]),
    "example": lambda: fl.Example({"weight": fl.Feature("float32", (2,), default=[1, 2])}),
    "strings": lambda: fl.Ragged(fl.Strings(b"a\0bc", [0, 2, 2, 4]), [0, 1, 3]),
    "report": lambda: fl.verify(bytes(5), format=fl.Layout("<u2")),
    "error-format": lambda: caught(fl.load, "sample.npy", format="fvecs"),
    "error-limit": lambda: caught(fl.load, "sample.npy", max_bytes=1),
    "error-check": lambda: caught(fl.load, "sample.npz", bounds={"y": (0, 1)}),
    "warning": lambda: fl.DataLossWarning("skipped 1 record"),
}


def rest_of_epoch(batches):
    """What the next loop gives."""
    return [
        plain(draw(each.start, each.stop) if isinstance(each, slice) else each) for each in batches
    ]


def write(name, entries):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (HERE / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_states():
    states = {}
    for name, (make, options) in JOBS.items():
        state = begun(make().batches(**options)).state_dict()
        resumed = make().batches(**options)
        resumed.load_state_dict(state)
        states[name] = {"state": state, "rest": rest_of_epoch(resumed)}
    write("states.json", states)


def stored(name, value):
    data = pickle.dumps(value, protocol=4)
    (HERE / f"{name}.pickle").write_bytes(data)
    return pickle.loads(data)


def write_pickles():
    contents = {}
    for name, make in PICKLED_DATASETS.items():
        ds = stored(name, make())
        contents[name] = {"classes": ds.classes, "records": plain(ds[:])}
    for name, make in PICKLED_BATCHES.items():
        batches = stored(name, make())
        contents[name] = {"state": batches.state_dict(), "rest": rest_of_epoch(batches)}
    for name, make in PICKLED_VALUES.items():
        stored(name, make())
    # This one is last because importing dask makes errors pickle with their tracebacks.
    stored("dask-array", dask_array())
    write("pickles.json", contents)


if __name__ == "__main__":
    import PIL.Image

    for k in range(3):
        pixels = np.random.default_rng(k).integers(0, 256, (5 + k, 7, 3), "u1")
        PIL.Image.fromarray(pixels).save(HERE / f"{k}.png")
    os.environ["FASTLOAD_CACHE"] = "cache"
    os.chdir(tempfile.mkdtemp())
    lay_out_files()
    write_states()
    # Without a working directory the pickles hold relative paths, and so open anywhere.
    with mock.patch("os.getcwd", str):
        write_pickles()
