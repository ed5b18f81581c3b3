"""CIFAR and MNIST from the files that you already have. Nothing is downloaded.

Each class has `images` (float32, divided by 255), `targets` (int64), `is_train` and `classes`, and
works in a stock torch `DataLoader`. `root` may be the folder of files, its parent, a torchvision
root, or CIFAR's archive as it was downloaded.
"""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, SupportsIndex

from fastload._api.load import load
from fastload._formats.cifar_pickle import read_pickle
from fastload._storage.memory import Memory
from fastload._values import types
from fastload._values.arrays import Array
from fastload._values.convert import Convert
from fastload._values.errors import FormatError

__all__ = ["CIFAR10", "CIFAR100", "MNIST"]

_CONVERT: dict[str, Convert | str] = {"image": Convert("float32", divide=255), "label": "int64"}


class _Images:
    images: Array
    targets: Array
    is_train: bool
    classes: list[str]

    def _load(self, source: Any, format: str, classes: int) -> None:
        bounds = {"label": (0, classes - 1)}
        data = load(source, format=format, fields=list(_CONVERT), convert=_CONVERT, bounds=bounds)
        self.images, self.targets = data["image"], data["label"]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: SupportsIndex | slice | Array) -> tuple[Any, Any]:
        return self.images[index], self.targets[index]


class MNIST(_Images):
    """MNIST, or a relative with the same file names; images are (N, 1, 28, 28).

    Parameters
    ----------
    root
        The folder of files, its parent or a torchvision root.
    train
        Whether to load the training split, or the test split.

    Examples
    --------
    >>> fl.save("t10k-images-idx3-ubyte.gz", np.zeros((2, 28, 28), "uint8"))
    >>> fl.save("t10k-labels-idx1-ubyte.gz", np.array([7, 2], "uint8"))
    >>> fl.datasets.MNIST(".", train=False).images.shape
    (2, 1, 28, 28)
    """

    def __init__(self, root: types.Path, train: bool = True) -> None:
        split = "train" if train else "t10k"
        stems = [f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"]
        for folder in _folders(root, ["MNIST/raw", "raw", "MNIST", "mnist"]):
            found = [_first_in(folder, _spellings(stem)) for stem in stems]
            if all(found):
                break
        else:
            raise _not_found(root, stems)
        self._load(dict(zip(_CONVERT, found, strict=True)), "idx", 10)
        if self.images.shape[1:] != (28, 28) or self.targets.ndim != 1:
            shapes = f"{self.images.shape} and {self.targets.shape}"
            raise FormatError(
                f"MNIST has 28x28 images and a label each, not {shapes}.", str(folder)
            )
        self.images, self.is_train = self.images[:, None], bool(train)
        digits = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
        self.classes = [f"{digit} - {name}" for digit, name in enumerate(digits)]


class _Cifar(_Images):
    _format: str
    # The binary version's names come first in each pair, and the pickled version's second.
    _folders: tuple[str, str]
    _name_files: tuple[str, str]
    _batches: tuple[list[str], list[str]]  # to test and to train
    _standard_names: str

    def __init__(self, root: types.Path, train: bool = True) -> None:
        self.is_train, self.classes = bool(train), self._standard_names.split()
        pickles = self._batches[self.is_train]
        binaries = [f"{name}.bin" for name in pickles]
        for files in self._places(root, {*binaries, *pickles, *self._name_files}):
            for names, format in [(binaries, self._format), (pickles, "cifar-pickle")]:
                if all(name in files for name in names):
                    self._load([files[name] for name in names], format, len(self.classes))
                    self.classes = self._names_in(files) or self.classes
                    return
        raise _not_found(root, binaries)

    def _places(self, root: Any, names: set[str]) -> Iterator[dict[str, Any]]:
        """The wanted files of each folder and archive that might hold the dataset."""
        for folder in _folders(root, self._folders):
            yield {
                name: path for name in names if (path := _first_in(folder, [name, f"{name}.gz"]))
            }
        stem = self._format.replace("cifar", "cifar-")
        for archive in _folders(root, [f"{stem}-binary.tar.gz", f"{stem}-python.tar.gz"]):
            if archive.is_file():
                yield _unarchived(archive, names)

    def _names_in(self, files: dict[str, Any]) -> list[str]:
        text, pickled = (files.get(name) for name in self._name_files)
        if text:
            lines = _content(text).decode("utf-8-sig", "replace").splitlines()
            names = [line.strip() for line in lines if line.strip()]
        elif pickled:
            meta = read_pickle(Memory(_content(pickled), str(getattr(pickled, "name", ""))))
            listed = meta.get(b"fine_label_names", meta.get(b"label_names"))
            listed = listed if isinstance(listed, list) else []
            names = [name.decode(errors="replace") for name in listed if isinstance(name, bytes)]
        else:
            return []
        if len(names) != len(self.classes):
            path: Any = text or pickled
            problem = f"it names {len(names)} classes, not {len(self.classes)}."
            raise FormatError(problem, str(path) if isinstance(path, Path) else path.name)
        return names


class CIFAR10(_Cifar):
    """CIFAR-10, from its binary or its Python version; images are (N, 3, 32, 32).

    Parameters
    ----------
    root
        The folder of files, its parent or a torchvision root; or the archive.
    train
        Whether to load the training split, or the test split.

    Examples
    --------
    >>> fl.save("test_batch.bin", {"image": np.zeros((2, 3, 32, 32), "uint8"), "label": [9, 0]})
    >>> ds = fl.datasets.CIFAR10(".", train=False)
    >>> image, target = ds[0]
    >>> ds.classes[target]
    'truck'
    """

    _format = "cifar10"
    _folders = ("cifar-10-batches-bin", "cifar-10-batches-py")
    _name_files = ("batches.meta.txt", "batches.meta")
    _batches = (["test_batch"], [f"data_batch_{k}" for k in range(1, 6)])
    _standard_names = "airplane automobile bird cat deer dog frog horse ship truck"


class CIFAR100(_Cifar):
    """CIFAR-100, from its binary or its Python version. The targets are the fine labels.

    Parameters
    ----------
    root
        The folder of files, its parent or a torchvision root; or the archive.
    train
        Whether to load the training split, or the test split.

    Examples
    --------
    >>> batch = {"image": np.zeros((1, 3, 32, 32), "uint8"), "coarse_label": [4], "label": [0]}
    >>> fl.save("train.bin", batch, format="cifar100")
    >>> fl.datasets.CIFAR100(".").classes[0]
    'apple'
    """

    _format = "cifar100"
    _folders = ("cifar-100-binary", "cifar-100-python")
    _name_files = ("fine_label_names.txt", "meta")
    _batches = (["test"], ["train"])
    _standard_names = """
        apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
        butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch
        crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo
        keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain
        mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain
        plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
        skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
        television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
    """


def _folders(root: Any, children: Sequence[str]) -> list[Path]:
    root = Path(os.fsdecode(root)).expanduser()
    return [root, *(root / child for child in children)]


def _first_in(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _spellings(stem: str) -> list[str]:
    names = [stem, stem.replace("-idx", ".idx")]
    # Some unzippers put each file in a folder of its own name.
    names += [f"{folder}/{name}" for folder in names for name in names]
    return [name + suffix for suffix in ("", ".gz", ".xz", ".bz2") for name in names]


def _content(file: Path | io.BytesIO) -> bytes:
    return file.read_bytes() if isinstance(file, Path) else file.getvalue()


def _unarchived(path: Path, names: set[str]) -> dict[str, Any]:
    """The named members of a tar archive, in memory. Nothing is extracted to disk."""
    import tarfile

    from fastload._storage.compression import codec_of, inflate
    from fastload._storage.find import find_sources
    from fastload._storage.unpack import unpack

    files: dict[str, Any] = {}
    source = find_sources(path)[0]
    codec = codec_of(source.peek(512)[0], None)
    # tarfile would stop before the gzip checksum, so the archive is unpacked, and checked, first.
    plain = unpack(inflate(source, codec) if codec else source)
    try:
        from fastload._storage.archive import AsFile

        with tarfile.open(fileobj=AsFile(plain), mode="r:") as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                if name in names and member.isfile() and (content := archive.extractfile(member)):
                    files[name] = io.BytesIO(content.read())
                    files[name].name = f"{path}/{member.name}"
    except tarfile.TarError as error:
        raise FormatError(f"the tar archive can't be read ({error}).", str(path)) from None
    finally:
        plain.close()
    return files


def _not_found(root: Any, names: Sequence[str]) -> FileNotFoundError:
    return FileNotFoundError(
        f"found no complete set of {', '.join(names)} in or under {os.fsdecode(root)}. "
        "fastload downloads nothing: give it the folder that holds the dataset."
    )
