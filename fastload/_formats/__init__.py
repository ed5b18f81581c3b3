"""The formats: one module for each, whose docstring is its specification."""

from fastload._formats import (
    cifar,
    cifar_pickle,
    idx,
    npy,
    npz,
    recordio,
    rsv,
    tfrecord,
    vecs,
    vector_bin,
    webdataset,
)
from fastload._formats.format import Format

FORMATS: dict[str, Format] = {
    each.name: each
    for module in (npy, tfrecord, npz, idx, rsv, cifar_pickle, cifar, vecs, vector_bin)
    for each in module.FORMATS
}
FORMATS |= {each.name: each for each in webdataset.FORMATS + recordio.FORMATS}
