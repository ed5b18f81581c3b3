"""The formats: one module for each, whose docstring is its specification."""

from fastload._formats import (
    cifar,
    cifar_pickle,
    idx,
    imagefolder,
    llmc,
    megatron,
    npy,
    npz,
    recordio,
    rsv,
    safetensors,
    tfrecord,
    vecs,
    vector_bin,
    webdataset,
)
from fastload._formats.format import Format

FORMATS: dict[str, Format] = {
    each.name: each
    for module in (
        npy,
        tfrecord,
        npz,
        safetensors,
        webdataset,
        recordio,
        llmc,
        megatron,
        idx,
        rsv,
        cifar_pickle,
        cifar,
        vecs,
        vector_bin,
        imagefolder,
    )
    for each in module.FORMATS
}
