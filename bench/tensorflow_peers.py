"""TensorFlow's fastest ways to read and write TFRecord. Importing this module imports it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from equality import Padded
from example_schemas import Schema, Spec

# The best batch sizes of those tried, from 256 to 8,192. A larger read buffer gained nothing.
BATCH, IMAGE_BATCH = 2048, 256
SHUFFLE_BUFFER = 10_000


def reader(
    paths: Sequence[Path], schema: Schema, by_shard: bool = False
) -> Callable[[], Iterator[Any]]:
    """Batched, parallel parsing. Tracing is not timed, and the batches are never joined.

    `by_shard` reads several files at once, each as one batch so that the order is kept.
    """
    names = [str(path) for path in paths]
    compression = "GZIP" if paths[0].suffix == ".gz" else ""

    def batched(files: Any, size: int) -> Any:
        return tf.data.TFRecordDataset(files, compression).batch(size)

    if by_shard:
        batches = tf.data.Dataset.from_tensor_slices(names).interleave(
            lambda name: batched(name, schema.count // len(names)),
            num_parallel_calls=tf.data.AUTOTUNE,
        )
    else:
        batches = batched(names, IMAGE_BATCH if "image" in schema.features else BATCH)
    parsed = batches.map(_parser(schema), num_parallel_calls=tf.data.AUTOTUNE)
    dataset = parsed.prefetch(tf.data.AUTOTUNE)
    return lambda: iter(dataset)


def shuffled(paths: Sequence[Path], schema: Schema, size: int) -> Callable[[], Iterator[Any]]:
    """Batches as tf.data shuffles them: the order of the files, and then within a buffer."""
    names = tf.data.Dataset.from_tensor_slices([str(path) for path in paths]).shuffle(len(paths))
    batches = tf.data.TFRecordDataset(names).shuffle(SHUFFLE_BUFFER).batch(size)
    parsed = batches.map(_parser(schema), num_parallel_calls=tf.data.AUTOTUNE)
    dataset = parsed.prefetch(tf.data.AUTOTUNE)
    return lambda: iter(dataset)


def _parser(schema: Schema) -> Callable[[Any], dict[str, Any]]:
    features = {name: _feature(spec) for name, spec in schema.features.items()}
    lists = {n: tf.io.FixedLenSequenceFeature(s.shape, s.dtype) for n, s in schema.lists.items()}

    def parse(payloads: Any) -> dict[str, Any]:
        if lists:
            context, steps, lengths = tf.io.parse_sequence_example(payloads, features, lists)
            return {**context, **{name: Padded(steps[name], lengths[name]) for name in lists}}
        columns: dict[str, Any] = tf.io.parse_example(payloads, features)
        for name, spec in schema.features.items():
            if spec.raw:
                values = tf.io.decode_raw(columns[name], spec.dtype)
                columns[name] = tf.reshape(values, (-1, *spec.shape))
        return columns

    return tf.autograph.experimental.do_not_convert(parse)  # type: ignore[no-any-return]


def _feature(spec: Spec) -> Any:
    if spec.raw or spec.dtype is bytes:
        return tf.io.FixedLenFeature((), tf.string)
    if None in spec.shape:
        return tf.io.RaggedFeature(tf.as_dtype(spec.dtype), row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(spec.shape, tf.as_dtype(spec.dtype), spec.default)


def image_examples(images: Sequence[bytes], labels: Sequence[int]) -> Iterator[bytes]:
    """Refills one message, which is several times faster than building one a record."""
    example = tf.train.Example()
    image = example.features.feature["image"].bytes_list.value
    label = example.features.feature["label"].int64_list.value
    image.append(b"")
    label.append(0)
    for image[0], label[0] in zip(images, labels, strict=True):
        yield example.SerializeToString()


def write(path: Path, payloads: Iterable[bytes], sync: bool = False) -> Path:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for payload in payloads:
            writer.write(payload)
    if sync:
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    return path
