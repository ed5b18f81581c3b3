"""The private names that the pickles of earlier releases hold, which must keep loading.

A pickle finds a class or function by its module and name. `NAMES` has each private one that a
release could write, and what stands in for it now. Where the module is gone, the finder makes one.
Where it still exists, it is given the names that it lacks. So private modules are free to move.

Release 0.1.0 pickled a dataset as `_Recipe.open(recipe)`, and some `Batches` with their readers.
Release 0.2.0 names only public things, but for a few that are listed below. The stand-ins use
nothing private either: they turn an older pickle into a newer one.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Attributes:
    """Takes whatever a pickle gives it. Readers are made again, so most of these go unused."""

    def __new__(cls, *arguments: object) -> "Attributes":
        return super().__new__(cls)


class PlainTuple:
    """Turns a named tuple into a plain one."""

    def __new__(cls, *items: object) -> Any:
        return items


class ReleasedRecipe:
    """A dataset of release 0.1.0: the arguments of `open`, and the views made since."""

    def open(self: Any) -> Any:
        # The reader of a `Batches` follows its dataset in the pickle.
        _supply("fastload._formats")
        options = (self.settings.threads, self.settings.skip, self.settings.cache.folder, False)
        selection = (self.fields, self.convert, self.bounds)
        dataset = _dataset("open", self.source, self.format, self.compression, options, *selection)
        for change, arguments in self.changes:
            dataset = change(dataset, *arguments)
        return dataset


def _public(name: str) -> Any:
    return getattr(sys.modules["fastload"], name)


def _dataset(call: str, *arguments: object) -> Any:
    dataset = object.__new__(_public("Dataset"))
    dataset.__setstate__({"version": 2, "call": call, "arguments": arguments})
    return dataset


def _file(location: str, path: str, stamps: tuple[int, int], mapped: bool) -> tuple[object, ...]:
    return "file", location, path, *stamps, mapped or None


def _memory(data: bytes, path: str | None) -> tuple[object, ...]:
    return "bytes", data, path


def _windows(dataset: Any, size: int, step: int) -> Any:
    return _dataset("windows", dataset, size, step)


# Dask's graphs look for the next two in `fastload.dask`, which imports them.
def _one_field(dataset: Any, name: str | None) -> Any:
    return _dataset("field", dataset, name)


def _read(dataset: Any, start: int, stop: int) -> Any:
    return dataset[start:stop]


def _attributes(names: str) -> dict[str, object]:
    return dict.fromkeys(names.split(), Attributes)


# A string stands for the public object of that name.
NAMES: dict[str, dict[str, object]] = {
    # Release 0.1.0: datasets, layouts and errors.
    "fastload._training.dataset": {"_Recipe": ReleasedRecipe},
    "fastload._engine.settings": _attributes("Settings"),
    "fastload._engine.windows": {"windows_of": _windows},
    "fastload._io.cache": _attributes("Cache"),
    "fastload._io.files": {"_reopened": _file},
    "fastload._io.inputs": {"Memory": _memory, "Region": Attributes},
    "fastload._values.errors": {"ChangedError": "FormatError", "TruncationError": "FormatError"},
    "fastload._values.layout": {"Member": PlainTuple, "Struct": PlainTuple},
    # Release 0.1.0: the readers of batches.
    "fastload._engine.descriptions": _attributes(
        "Column Field Framed Guard Record Strided Unreadable"
    ),
    "fastload._engine.framed": _attributes("FramedTable"),
    "fastload._engine.index": _attributes("Index"),
    "fastload._engine.losses": _attributes("Losses"),
    "fastload._engine.memory": _attributes("RaggedTable"),
    "fastload._engine.reader": _attributes("Reader"),
    "fastload._engine.recipes": _attributes("Output"),
    "fastload._engine.strided": _attributes("StridedTable"),
    "fastload._formats.example": _attributes("ExampleDecoder _Wanted"),
    "fastload._formats.sized": _attributes("SizedRecords"),
    "fastload._formats.tfrecord": _attributes("_Framing _Payloads"),
    "fastload._values.recycler": _attributes("Recycler"),
    # Release 0.2.0: a report from `files.check`, and unbound methods such as `Dataset.take`.
    "fastload._api.verify": {"Report": "Report"},
    "fastload._data.batches": {"Batches": "Batches"},
    "fastload._data.dataset": {"Dataset": "Dataset"},
    "fastload._values.ragged": {"Ragged": "Ragged", "Strings": "Strings"},
}


class RetiredModules:
    """The last finder that is asked, and so only for modules that no longer exist."""

    def find_spec(self: Any, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if any(f"{module}.".startswith(f"{name}.") for module in NAMES):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name, stand_in in NAMES.get(module.__name__, {}).items():
            if not hasattr(module, name):
                setattr(module, name, _public(stand_in) if isinstance(stand_in, str) else stand_in)


def _supply(package: str) -> None:
    """Give the modules of a package that may still exist the names that they lack."""
    for module in NAMES:
        if module.startswith(f"{package}."):
            RetiredModules().exec_module(import_module(module))


def install() -> None:
    sys.meta_path.append(RetiredModules())
    _supply("fastload._values")
