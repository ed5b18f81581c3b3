"""The tensors of safetensors files and indexes, merged by name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from math import prod
from typing import Any

from fastload._core.damage import DamagePolicy
from fastload._core.options import Settings
from fastload._core.schema import Name
from fastload._formats.fields import Contents, Facts
from fastload._formats.format import Files, Format, OpenRequest
from fastload._formats.readers.fixed import FixedReader
from fastload._formats.safetensors.files import Catalog, TensorFile, sniff, write
from fastload._formats.safetensors.header import CODES
from fastload._tables.fixed import FixedTable
from fastload._values.errors import FormatError


class Checkpoint(Mapping[Name, tuple[Sequence[FixedTable], Name]]):
    """Each tensor's tables, which are made only on demand. `load` needs none for most tensors.

    Files that all have the same names are shards of a dataset, which `open` joins end to end.
    """

    def __init__(self, catalogs: list[Catalog], settings: Settings) -> None:
        self.catalogs = catalogs
        self.settings = replace(settings, damage=DamagePolicy.RAISE, share=0)
        self.owners: dict[Any, Catalog] = {}
        self.tables: dict[Name, list[FixedTable]] = {}
        for catalog in catalogs:
            self.owners |= dict.fromkeys(catalog.names, catalog)
        self.repeats = len(self.owners) != sum(map(len, self.catalogs))
        if self.repeats and any(len(each) != len(self.owners) for each in self.catalogs):
            raise self.repetition()

    def repetition(self) -> FormatError:
        catalog, name = next(
            (each, name)
            for each in self.catalogs
            for name in each.names
            if self.owners[name] is not each
        )
        return self.owners[name].source.error(
            f"tensor {name!r:.200} is also in {catalog.source.path or 'an earlier source'}. "
            "The shards of a checkpoint have different names; does the glob match too much?"
        )

    def by_file(self, names: Collection[Any]) -> list[tuple[TensorFile, list[str]]]:
        """These tensors, by the files that hold them, which are opened and validated."""
        if self.repeats:
            raise self.repetition()
        owned: dict[int, list[str]] = {id(catalog): [] for catalog in self.catalogs}
        for name in names:
            owned[id(self.owners[name])].append(name)
        return [pair for each in self.catalogs for pair in each.by_file(owned[id(each)])]

    def close(self) -> None:
        for catalog in self.catalogs:
            catalog.close()

    def __getitem__(self, name: Any) -> tuple[Sequence[FixedTable], Name]:
        if name not in self.tables:
            owner = self.owners[name]
            self.tables[name] = [
                FixedTable([file.describe(name)], self.settings, not self.repeats)
                for catalog in (self.catalogs if self.repeats else [owner])
                for file, _ in catalog.by_file([name])
            ]
        return self.tables[name], name

    def __contains__(self, name: object) -> bool:
        return name in self.owners

    def __iter__(self) -> Iterator[Name]:
        return iter(self.owners)

    def __len__(self) -> int:
        return len(self.owners)


class CheckpointReader(FixedReader):
    def open(self, files: Files, request: OpenRequest) -> Contents:
        if request.settings.stack:
            return super().open(files, request)
        return Contents(Checkpoint(files.headers(Catalog), request.settings))

    def describe(self, file: Files, exact: bool) -> Facts:
        """The headers tell everything, even of tensors whose dtype can't be read."""
        fields: list[Facts] = []
        metadata: dict[str, str] = {}
        parameters = 0
        with closing(file.header(0, Catalog)) as catalog:
            for shard, names in catalog.by_file(catalog.names):
                metadata |= shard.header.metadata
                fields += [_tensor_facts(shard, name) for name in names]
                parameters += sum(prod(shard.header.shapes[shard.numbers[name]]) for name in names)
        facts: Facts = {"fields": fields, "parameters": parameters, "metadata": metadata}
        if "" not in catalog.files:
            facts["shards"] = len(catalog.files)
            facts["bytes"] = sum(shard.source.size for shard in catalog.files.values())
        return facts


def _tensor_facts(file: TensorFile, name: str) -> Facts:
    number = file.numbers[name]
    code, shape = file.header.codes[number], file.header.shapes[number]
    return {
        "name": name,
        "dtype": CODES[code][1] or code,
        "records": shape[0] if shape else None,
        "shape": shape[1:],
        "rank": len(shape),
    }


FORMATS = [
    Format(
        "safetensors",
        r"\.safetensors$",
        sniff,
        CheckpointReader(Catalog),
        write,
        has_signature=True,
        holds_any_arrays=True,
    )
]
