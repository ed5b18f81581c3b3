"""Which of a folder's files are its dataset, on a disk or in a bucket.

1. A manifest decides.
2. Otherwise the data files are sorted into families, and there must be just one.
3. A family in no format of ours doesn't count, unless it could be the data that was meant.
4. A shard that is missing, stale or not yet downloaded is a problem.
"""

import errno
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from fastload._core.source import ByteSource
from fastload._storage import families, names
from fastload._storage.filesystem import Entry, FileSystem
from fastload._values.errors import FormatError, printable

CHECKPOINT_INDEX = ".safetensors.index.json"
LARGEST_MANIFEST = 100 << 20
MEGATRON_MAGIC = b"MMIDIDX\0\0"
INDEX_SUFFIXES = (".idx", ".index", ".tfindex", ".lst")
# What follows the stem in the name of a file that such an index serves.
INDEXED_SUFFIXES = ("", ".rec", ".tar", ".tfrec", ".tfrecord", ".tfrecords")
# A family's first files may be empty or damaged, so up to this many are asked for its format.
SAMPLED_FILES = 4
# Data is looked for in this many subfolders, and this far down in each.
SAMPLED_FOLDERS, SAMPLED_DEPTH = 8, 3


@dataclass
class Search:
    """What the rules need to know of a call, and the problems that they find."""

    # The name of the format that was asked for.
    format: str | None = None
    # Whether a file is in that format, or else in any of ours. It is None if content can't tell.
    recognises: Callable[[ByteSource], bool] | None = None
    # Whether a file that isn't recognised is plainly no dataset, as text or a pickle is.
    rules_out: Callable[[ByteSource], bool] = lambda _: True
    # Whether each file is one record, so that names needn't be alike.
    stack: bool = False
    # What `on_error="skip"` may pass over.
    problems: list[FormatError | OSError] = field(default_factory=list)


class FolderEntries:
    """The entries of one folder."""

    def __init__(self, fs: FileSystem, folder: str, entries: list[Entry], search: Search) -> None:
        self.fs, self.folder, self.search = fs, folder, search
        self.files = {each.name: each.kind for each in entries if each.kind != "folder"}
        subfolders = [each.name for each in entries if each.kind == "folder"]
        self.subfolders = [name for name in subfolders if not names.SYSTEM_ENTRY.fullmatch(name)]
        self.prefix: str = fs.path.join(folder, "")

    def dataset(self) -> list[str]:
        """The paths that the folder stands for. There are none if its data is in its subfolders."""
        chosen = self._by_manifest()
        if chosen is None:
            data = sorted(self._data_files(self.files), key=names.natural)
            distinct = self.fs.distinct([self.prefix + name for name in data])
            chosen = self._one_family([path[len(self.prefix) :] for path in distinct])
            self._check_downloads(chosen, names.may_be_data)
        if not chosen and not self.subfolders:
            raise FileNotFoundError(errno.ENOENT, "The folder holds no data files", self._shown())
        return [self.prefix + name for name in chosen]

    def matching(self, step: str, matches: Callable[[str], object]) -> list[str]:
        """The paths that the last step of a pattern stands for."""
        if step in self.files:
            return [self.prefix + step]
        if step == "*":
            chosen = self._without_companions(self._without_side_files(self.files))
            self._check_downloads(chosen, names.may_be_data)
        else:
            chosen = self._without_companions([*filter(matches, self.files)])
            chosen = self._check_downloads(chosen, matches, any_kind=True)
        if self.search.format == "layout":
            # A Layout would take an index for records, and join it to its own data.
            indexes = {name[:-4] + ".idx" for name in chosen if name.endswith(".bin")}
            chosen = [name for name in chosen if name not in indexes]
        return [self.prefix + name for name in chosen]

    def subfolder_error(self) -> IsADirectoryError:
        pattern = self._shown(self.fs.path.join("**", "*"))
        choices = self._choices(sorted(self.subfolders, key=names.natural))
        advice = (
            f"The folder has only subfolders, and no file in a known format. Open one of "
            f"{choices}, or if they are parts of one dataset, {pattern!r}"
        )
        return IsADirectoryError(errno.EISDIR, advice, self._shown())

    def _by_manifest(self) -> list[str] | None:
        if self.search.stack:
            return None
        if "dataset_dict.json" in self.files and self.subfolders:
            raise self._ambiguous("splits", sorted(self.subfolders))
        if "state.json" in self.files and (shards := self._saved_shards()):
            for name in shards:
                if name not in self.files:
                    problem = f"state.json names the shard {name!r}, which is missing."
                    self.search.problems.append(FormatError(problem, self._shown()))
            return [name for name in shards if name in self.files]
        if self.search.format in (None, "safetensors"):
            return self._checkpoint()
        return None

    def _saved_shards(self) -> list[str]:
        """The files of a dataset that Hugging Face's `save_to_disk` wrote."""
        shards = self._read_json("state.json").get("_data_files")
        if not isinstance(shards, list):
            return []
        return [str(each.get("filename")) for each in shards if isinstance(each, dict)]

    def _checkpoint(self) -> list[str] | None:
        visible = [name for name in self.files if not name.startswith(".")]
        indexes = sorted(name for name in visible if name.endswith(CHECKPOINT_INDEX))
        if len(indexes) > 1:
            raise self._ambiguous("checkpoints", indexes)
        if not indexes:
            return None
        index, whole = indexes[0], indexes[0].removesuffix(".index.json")
        if whole not in self.files:
            return [index]
        weight_map = self._read_json(index).get("weight_map")
        shards = set(map(str, weight_map.values())) if isinstance(weight_map, dict) else set()
        if whole in shards:
            return [index]
        if shards and shards.isdisjoint(self.files):
            return [whole]
        raise self._ambiguous("checkpoints", [whole, index], "One is left from an earlier save.")

    def _read_json(self, name: str) -> dict[str, Any]:
        """A manifest's entries. It has none if it is some other file of that name."""
        if self.files[name] == "special":
            return {}
        source = self.fs.open(self.prefix + name)
        try:
            found = json.loads(source.peek(min(source.size or 0, LARGEST_MANIFEST))[0])
        except (ValueError, RecursionError):
            return {}
        return found if isinstance(found, dict) else {}

    def _without_side_files(self, files: Collection[str]) -> list[str]:
        data = [name for name in files if not names.SIDE_FILE.fullmatch(name)]
        return data + self._json_records(files, data)

    def _json_records(self, files: Iterable[str], data: list[str]) -> list[str]:
        """The `*.json` files that hold records. Beside data of another kind, they describe that."""
        candidates = [
            name
            for name in files
            if name.lower().endswith(".json")
            and names.JSON_FILE.fullmatch(name)
            and self.files[name] != "special"
        ]
        if not (candidates and self.search.recognises and self.search.format in (None, "jsonl")):
            return []
        if not self.search.format:
            others = [name for name in data if not names.JSON_FILE.fullmatch(name)]
            if len(self.subfolders) > 1 or any(map(names.is_picture, others)):
                return []
            regular = [name for name in others if self.files[name] != "special"]
            if self._recognised(families.families_of(regular)):
                return []
        found = self._recognised(families.families_of(sorted(candidates, key=names.natural)))
        return [name for family in found for name in family]

    def _data_files(self, files: Collection[str]) -> list[str]:
        data = self._without_side_files(files)
        for name in data:
            if self.files[name] == "special":
                problem = "it is a pipe or a device, which is read only if it is named."
                raise FormatError(problem, self._shown(name))
        return self._without_companions(data)

    def _without_companions(self, files: Sequence[str]) -> list[str]:
        """Keep one name for each data file that comes with an index.

        A Megatron pair goes by its `.idx`, and any other pair by its data file.
        """
        present, companions, pairs = set(files), set(), []
        for name in files:
            if name.endswith(INDEX_SUFFIXES):
                stem = name.rpartition(".")[0]
                if any(stem + suffix in present for suffix in INDEXED_SUFFIXES):
                    companions.add(name)
                elif name.endswith(".idx") and f"{stem}.bin" in present:
                    pairs.append(stem)
        if pairs and self.search.format != "layout":
            found = self.fs.map(lambda stem: is_megatron(self.fs, self.prefix + stem), pairs)
            companions |= {
                f"{stem}.bin" for stem, is_one in zip(pairs, found, strict=True) if is_one
            }
        return [name for name in files if name not in companions]

    def _one_family(self, files: list[str]) -> list[str]:
        pictures = [] if self.search.format else [*filter(names.is_picture, files)]
        if self.search.stack and len(pictures) < len(files):
            return files
        if pictures:
            files = [name for name in files if not names.is_picture(name)]
        found = families.families_of(files)
        may_be_classes = len(self.subfolders) > 1 and not self.search.format
        is_plain = len(found) == 1 and not pictures and not may_be_classes
        known = found if is_plain else self._recognised(found)
        if not known and pictures:
            raise self._flat_folder(pictures)
        if not known and (may_be_classes or not found):
            return []
        if len(known or found) > 1:
            raise self._several(known or found, are_known=bool(known))
        chosen = (known or found)[0]
        # Anything may lie beside a model, and nothing can be mistaken for it.
        if not (self.search.format or chosen[0].endswith(".safetensors")):
            self._refuse_rivals(chosen, [each for each in found if each is not chosen], pictures)
        return chosen

    def _refuse_rivals(
        self, chosen: list[str], unknown: list[list[str]], pictures: list[str]
    ) -> None:
        """The one family in a known format may only hold labels or statistics for other data."""
        bare = [
            family
            for family in unknown
            if not self.search.rules_out(self.fs.open(self.prefix + family[0]))
        ]
        folders = sorted(self.subfolders, key=names.natural)[:SAMPLED_FOLDERS]
        folders = list(compress(folders, self.fs.map(self._holds_data, folders)))
        if bare:
            rivals = self._patterns(bare)
            advice = "Bare tokens need a format, such as format=Layout('<u2')."
        elif len(folders) > 1 or any(map(names.SPLIT.search, folders)):
            rivals = folders
            advice = 'If the subfolders are classes of images, pass format="imagefolder".'
        elif len(pictures) > len(chosen):
            rivals = [f"*.{families.extension_of(pictures[0])}"]
            advice = 'The images need format="files".'
        else:
            return
        raise self._ambiguous("sets of data", self._patterns([chosen]) + rivals, advice)

    def _holds_data(self, subfolder: str, depth: int = 1) -> bool:
        path = self.prefix + subfolder
        try:
            inner = FolderEntries(self.fs, path, self.fs.entries(path), self.search)
        except PermissionError:
            return False
        files = [name for name, kind in inner.files.items() if kind == "file"]
        files = [name for name in files if not names.SIDE_FILE.fullmatch(name)]
        sampled = families.families_of(sorted(files))[:SAMPLED_FILES]
        if any(map(names.is_picture, files)) or inner._recognised(sampled):
            return True
        below = inner.subfolders[:1] if depth < SAMPLED_DEPTH else []
        return any(inner._holds_data(name, depth + 1) for name in below)

    def _recognised(self, found: list[list[str]]) -> list[list[str]]:
        recognises = self.search.recognises
        if not recognises:
            return found

        def is_known(name: str) -> bool:
            return recognises(self.fs.open(self.prefix + name))

        verdicts = self.fs.map(lambda family: any(map(is_known, family[:SAMPLED_FILES])), found)
        known = {family[0] for family, verdict in zip(found, verdicts, strict=True) if verdict}
        # If train.bin is damaged past recognition, that mustn't make val.bin the dataset.
        splits = {names.without_split(families.family_of(name)) for name in known} - {None}
        return [
            family
            for family in found
            if family[0] in known or names.without_split(families.family_of(family[0])) in splits
        ]

    def _check_downloads(
        self, chosen: list[str], wanted: Callable[[str], object], any_kind: bool = False
    ) -> list[str]:
        """Report the unfinished downloads that would join these files, and return the others."""
        taken, unfinished = set(chosen), set()
        extensions: Collection[str] | None = None
        for match in filter(None, map(families.UNFINISHED.fullmatch, self.files)):
            name, final = match[0], match[1]
            # Shards may themselves end in an id, as the AWS command line's downloads do.
            if not wanted(final) or (name in taken and not names.SIDE_FILE.fullmatch(name)):
                continue
            unfinished.add(name)
            extensions = extensions or set(map(families.extension_of, chosen))
            is_alike = any_kind or families.extension_of(final) in extensions
            if is_alike and not self._is_finished(final, name):
                problem = "this is an unfinished download. Finish it, or remove it."
                self.search.problems.append(FormatError(problem, self._shown(name)))
        return [name for name in chosen if name not in unfinished]

    def _is_finished(self, final: str, partial: str) -> bool:
        """aria2 writes under the final name, and browsers hold that name with an empty file."""
        if final not in self.files or partial.endswith(".aria2"):
            return False
        return self.fs.open(self.prefix + final).size != 0

    def _flat_folder(self, pictures: list[str]) -> FormatError:
        if self.subfolders:
            advice = 'If its subfolders are the classes, format="imagefolder" leaves these out.'
        else:
            advice = (
                'Open it with format="files" if they have no classes. Otherwise move them into a '
                "subfolder for each class, or open the folder above if this is one class."
            )
        problem = f"it has images, such as {pictures[0]!r}, that lie in no class folder. {advice}"
        return FormatError(problem, self._shown())

    def _patterns(self, found: list[list[str]]) -> list[str]:
        neighbours = self._without_companions([*self.files])
        return [families.pattern_for(each, neighbours) for each in found[: names.MOST_LISTED]]

    def _several(self, found: list[list[str]], are_known: bool) -> ValueError:
        if are_known:
            advice = (
                f"A dict of them gives a column for each, {self._shown('*')!r} joins them, and "
                "stack=True makes a record of each file."
            )
        else:
            advice = "None is in a known format; bare tokens need one such as format=Layout('<u2')."
        return self._ambiguous("sets of shards", self._patterns(found), advice, len(found))

    def _ambiguous(
        self, what: str, choices: Sequence[str], advice: str = "", count: int | None = None
    ) -> ValueError:
        count = count or len(choices)
        problem = f"{self._shown()} holds {count:,} {what}; choose one of"
        return ValueError(printable(f"{problem} {self._choices(choices, count)}. {advice}".strip()))

    def _choices(self, choices: Sequence[str], count: int | None = None) -> str:
        return names.listed((repr(self._shown(name)) for name in choices), count or len(choices))

    def _shown(self, name: str | None = None) -> str:
        return self.fs.shown(self.prefix + name if name else self.folder)


def is_megatron(fs: FileSystem, stem: str) -> bool:
    """Whether this is what the names of a Megatron corpus's two files have in common."""
    if fs.kind(f"{stem}.idx") != "file":
        return False
    return fs.open(f"{stem}.idx").peek(len(MEGATRON_MAGIC))[0] == MEGATRON_MAGIC
