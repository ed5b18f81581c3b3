"""Every format, in the order in which they are asked whether a file is theirs."""

from fastload._formats import (
    cifar,
    cifar_pickle,
    files,
    idx,
    imagefolder,
    llmc,
    megatron,
    npy,
    npz,
    recordio,
    rsv,
    vecs,
    vector_bin,
)
from fastload._formats.arrow import reader as arrow
from fastload._formats.format import Format
from fastload._formats.jsonl import records as jsonl
from fastload._formats.parquet import reader as parquet
from fastload._formats.safetensors import checkpoint as safetensors
from fastload._formats.tfrecord import records as tfrecord
from fastload._formats.webdataset import samples as webdataset

FORMATS: dict[str, Format] = {
    each.name: each
    for module in (
        npy,
        tfrecord,
        npz,
        arrow,
        parquet,
        safetensors,
        webdataset,
        recordio,
        jsonl,
        llmc,
        megatron,
        idx,
        rsv,
        cifar_pickle,
        cifar,
        vecs,
        vector_bin,
        files,
        imagefolder,
    )
    for each in module.FORMATS
}
