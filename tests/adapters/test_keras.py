"""The manual's recipe for Keras, judged by the rows that its steps saw."""

import numpy as np
import pytest

import fastload as fl

pytestmark = pytest.mark.tensorflow


def endless(batches):
    while True:
        yield from batches


@pytest.mark.parametrize("first", [0, 2])
def test_each_epoch_of_fit_is_one_epoch_of_the_batches(first):
    tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip("keras")
    epochs = []

    def loss(rows, predicted):
        tf.py_function(lambda rows: epochs[-1].append(rows.numpy().ravel().tolist()), [rows], [])
        return keras.ops.mean(predicted)

    def make():
        ds = fl.open(np.arange(10, dtype="float32"))
        return ds.batches(4, shuffle=True, transform=lambda rows, rng: (rows[:, None], rows))

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", loss, jit_compile=False)
    begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]))
    batches, reference = make(), make()
    batches.set_epoch(first)
    options = {"initial_epoch": first, "epochs": 4, "shuffle": False, "verbose": 0}
    model.fit(endless(batches), steps_per_epoch=len(batches), callbacks=[begin], **options)
    assert epochs == [[rows.tolist() for _, rows in reference] for _ in range(4)][first:]
