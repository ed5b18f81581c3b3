"""TFRecord files, beside tf.data and the tfrecord package. fastload verifies every checksum."""

import shutil
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

import fastload as fl
import loads
import probes
from contest import Contest
from equality import in_any_order
from example_schemas import SCHEMAS
from inputs import Inputs
from machine import in_new_process

WORKLOADS = {
    "tabular": "Example, 200,000 x (13 float + 27 int64)",
    "images": "Example, 50,000 x (3,072 raw bytes + label)",
    "tokens": "Example, 50,000 x 32-512 token ids",
    "strings": "Example, 100,000 x (two strings + label)",
    "sequence": "SequenceExample, 50,000 x 4-32 steps",
    "shuffled_keys": "Example, 100,000 x 40 keys in random order",
    "absent_keys": "Example, 100,000 x 40 keys, 30% absent",
}
TARGETS = {"tabular": 7, "images": 4.5, "tokens": 4}


@pytest.fixture
def tf() -> ModuleType:
    pytest.importorskip("tensorflow")
    import tensorflow_peers

    return tensorflow_peers


@pytest.mark.parametrize("schema", WORKLOADS)
def test_example(contest: Contest, inputs: Inputs, tf: ModuleType, schema: str) -> None:
    paths = inputs.tfrecords(schema)
    peers = {"tf.data": tf.reader(paths, SCHEMAS[schema])}
    ours = loads.examples(paths, schema)
    contest.compare(WORKLOADS[schema], ours, peers, target=TARGETS.get(schema))


@pytest.mark.parametrize("schema", TARGETS)
def test_python_package(contest: Contest, inputs: Inputs, schema: str) -> None:
    """A row apart, for its own process. All 200,000 tabular records would take it a minute."""
    shards, part = (10, ", a tenth") if schema == "tabular" else (1, "")
    path = inputs.tfrecords(schema, shards)[0]
    peers = {"tfrecord package": partial(in_new_process, probes.tfrecord_package, path, schema)}
    contest.compare(WORKLOADS[schema] + part, loads.examples([path], schema), peers)


@pytest.mark.parametrize("schema", ["tabular", "tokens"])
def test_inferred(
    contest: Contest, inputs: Inputs, tf: ModuleType, cache: Path, schema: str
) -> None:
    paths = inputs.tfrecords(schema)
    contest.compare(
        f"{WORKLOADS[schema]}, schema inferred",
        partial(fl.load, paths),
        {"tf.data, schema declared": tf.reader(paths, SCHEMAS[schema])},
        before=partial(shutil.rmtree, cache, ignore_errors=True),
    )


@pytest.mark.parametrize("schema", TARGETS)
def test_one_thread(contest: Contest, inputs: Inputs, tf: ModuleType, schema: str) -> None:
    paths = inputs.tfrecords(schema)
    ours = loads.examples(paths, schema, threads=1)
    peers = {"tf.data, all cores": tf.reader(paths, SCHEMAS[schema])}
    contest.compare(f"{WORKLOADS[schema]}, threads=1", ours, peers)


@pytest.mark.parametrize(
    ("schema", "shards", "gzipped", "target"),
    [
        ("tokens", 1000, False, 3),
        ("tabular", 1000, False, 5),
        ("tokens", 1, True, None),
        ("tokens", 16, True, None),
    ],
    ids=["small_shards", "small_tabular_shards", "gzip_file", "gzip_shards"],
)
def test_stored_as(
    contest: Contest,
    inputs: Inputs,
    tf: ModuleType,
    schema: str,
    shards: int,
    gzipped: bool,
    target: float | None,
) -> None:
    paths = inputs.tfrecords(schema, shards, gzipped)
    peers = {"tf.data": tf.reader(paths, SCHEMAS[schema])}
    if shards > 1:
        peers["tf.data, interleaved"] = tf.reader(paths, SCHEMAS[schema], by_shard=True)
    storage = f"{shards:,} {'gzip ' * gzipped}file{'s' * (shards > 1)}"
    contest.compare(
        f"{WORKLOADS[schema]}, {storage}", loads.examples(paths, schema), peers, target=target
    )


@pytest.mark.parametrize("shuffle", [True, "blocks"], ids=["global", "blocks"])
@pytest.mark.parametrize(
    ("schema", "shards"), [("tabular", 1), ("images", 1), ("tokens", 1000), ("tabular", 1000)]
)
def test_shuffled_epoch(
    contest: Contest, inputs: Inputs, tf: ModuleType, schema: str, shards: int, shuffle: Any
) -> None:
    """tf.data has no global shuffle short of holding every record, so its job is the easier."""
    paths, files = inputs.tfrecords(schema, shards), f", {shards:,} files" * (shards > 1)
    with fl.open(paths, format=loads.declared(schema)) as dataset:
        contest.compare(
            f"{WORKLOADS[schema]}{files}, epoch with shuffle={shuffle!r}",
            partial(iter, dataset.batches(256, shuffle=shuffle)),
            {"tf.data, shuffling 10,000 at a time": tf.shuffled(paths, SCHEMAS[schema], 256)},
            target=5 if (schema, shards, shuffle) == ("tabular", 1000, True) else None,
            view=in_any_order,
        )


@pytest.mark.parametrize("format", ["tfrecord", "tfrecord-raw"], ids=["columns", "payloads"])
def test_save(contest: Contest, inputs: Inputs, tf: ModuleType, format: str) -> None:
    """`save` syncs its file. The target is against a writer that doesn't."""
    source = inputs.tfrecords("images")
    data: Any = fl.load(source, format=format)
    if format == "tfrecord":
        payloads = partial(tf.image_examples, data["image"].tolist(), data["label"].tolist())
    else:
        payloads = partial(iter, data.tolist())
    # Beside the inputs, because the temporary folder may be in memory.
    path = inputs.folder / "saved.tfrecord"

    def save() -> Path:
        fl.save(path, data, format=format)
        return path

    remove = partial(path.unlink, missing_ok=True)
    contest.compare(
        f"save 50,000 images as {format}",
        save,
        {"tf.io.TFRecordWriter": lambda: tf.write(path, payloads())},
        also={"the same, then fsync": lambda: tf.write(path, payloads(), sync=True)},
        target=1,
        before=remove,
        view=lambda written: tf.reader([written], SCHEMAS["images"])(),
    )
    remove()
