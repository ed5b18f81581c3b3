"""Stand-ins for the private names in the pickles of release 0.1.0, which must keep loading.

A dataset was pickled as `_Recipe.open(recipe)`. Some `Batches` were pickled with their readers,
which are made again from the dataset, so any name that isn't listed here is simply discarded.
"""

from typing import Any

from fastload import Dataset
from fastload._core.options import Settings
from fastload._core.source import Memory
from fastload._dataset.dataset import opened_dataset
from fastload._dataset.pickling import reopened_file
from fastload._storage.cache.cache import Cache


class Discarded:
    def __new__(cls, *arguments: object) -> "Discarded":
        return super().__new__(cls)


class ReleasedRecipe:
    def open(self: Any) -> Dataset:
        settings = Settings(self.settings.threads, self.settings.skip, cache=self.settings.cache)
        options = (self.format, self.compression, settings, self.fields, self.convert, self.bounds)
        dataset = opened_dataset(self.source, *options)
        for change, arguments in self.changes:
            dataset = change(dataset, *arguments)
        return dataset


def _file(location: str, path: str, stamps: tuple[int, int], mapped: bool) -> object:
    return reopened_file(location, path, *stamps, mapped or None)


NAMES = {
    "_Recipe": ReleasedRecipe,
    "_reopened": _file,
    "Cache": Cache,
    "Memory": Memory,
    "windows_of": Dataset.windows,
}
