"""The tensors of safetensors files and indexes, merged by name."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fastload._core.options import Settings
from fastload._core.schema import Name
from fastload._core.source import ByteSource
from fastload._formats.safetensors.files import Catalog, TensorFile
from fastload._kernels.executor import for_each
from fastload._tables.fixed import FixedTable
from fastload._values.errors import FormatError


class Checkpoint(Mapping[Name, tuple[Sequence[FixedTable], Name]]):
    """Each tensor's tables, which are made only on demand. `load` needs none for most tensors.

    `first` is the catalog of the first source, and `describe` gives the others'. Files that all
    have the same names are shards of a dataset, which `open` joins end to end.
    """

    def __init__(
        self,
        first: Catalog,
        others: Sequence[ByteSource],
        describe: Callable[[ByteSource], tuple[object, object, object]],
        settings: Settings,
    ) -> None:
        self.catalogs, self.settings = [first], replace(settings, skip=False, share=0)
        self.owners: dict[Any, Catalog] = dict.fromkeys(first.names, first)
        self.tables: dict[Name, list[FixedTable]] = {}
        threads = max(1, min(len(others), getattr(first.source, "in_flight", 1)))
        described = for_each(others, lambda source, _: describe(source)[2], threads)
        for source, catalog in zip(others, described, strict=True):
            if not isinstance(catalog, Catalog):
                raise source.error(
                    f"it isn't a safetensors file, unlike {first.source.path or 'the first source'}"
                    ". Files that are joined must agree; does the glob match too much?"
                )
            self.catalogs.append(catalog)
            self.owners |= dict.fromkeys(catalog.names, catalog)
        self.repeats = len(self.owners) != sum(map(len, self.catalogs))
        if self.repeats and any(len(each) != len(self.owners) for each in self.catalogs):
            raise self.repetition()

    def repetition(self) -> FormatError:
        catalog, name = next(
            (each, name) for each in self.catalogs for name in each.names
            if self.owners[name] is not each
        )  # fmt: skip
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
