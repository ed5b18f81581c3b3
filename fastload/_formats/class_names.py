"""Whether the subfolders of an image folder are plainly its classes."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from fastload._storage.disk import Disk
from fastload._storage.names import SPLIT, SYSTEM_ENTRY, listed, without_split

# These name a part of each record, as in images/ beside masks/, and never a class.
PARTS = {"images", "imgs", "jpegimages", "annotations", "labels"}


def doubt_about(location: str, path: str, counts: Mapping[str, int]) -> str | None:
    """Why the labels may be wrong, and what to do. `counts` has each subfolder's pictures."""
    if not any(counts.values()):
        return None
    found = list(counts)

    def paths(names: list[str]) -> str:
        return listed((repr(os.path.join(path, name)) for name in names), len(names))

    remainders = Counter(filter(None, map(without_split, found)))
    if splits := [name for name in found if remainders[without_split(name) or ""] > 1]:
        return (
            f"its subfolders are named like splits, not classes. Open one of {paths(splits)}. "
            "If they are classes, list them as classes=."
        )
    if len(found) == 1:
        return (
            f"it has one subfolder, so every label would be 0. If the classes are inside that, "
            f"open {paths(found)}. If the labels are in a file, classes={found} gives the images "
            "in the order of their names."
        )
    if parts := [name for name in found if name.lower() in PARTS]:
        with_images = [name for name in found if counts[name]]
        return (
            f"{parts[0]!r} is named like a part of a dataset, not a class. Open the folder that "
            f"holds the class folders. With classes={with_images!r:.200}, each of those is a label."
        )
    if empty := [name for name in found if not counts[name]]:
        return (
            f"the class folder {empty[0]!r} has no images, and yet would take a label. "
            "Remove it, or say which the classes are with classes=."
        )
    if all(_groups_by_initial(location, name) for name in found):
        return (
            f"its subfolders are the initials of the folders inside them, as in Places. Move "
            f"those up to be the classes. If the initials are the classes, pass classes={found}."
        )
    return _unlike_training(location, path, found) or _misnumbered(found)


def _groups_by_initial(location: str, name: str) -> bool:
    inside = _subfolders(os.path.join(location, name)) if len(name) == 1 else []
    return name.isalpha() and bool(inside) and all(each.startswith(name) for each in inside)


def _misnumbered(found: list[str]) -> str | None:
    if not all(name.isdecimal() for name in found):
        return None
    wrong = [(name, label) for label, name in enumerate(found) if int(name) != label]
    if not wrong:
        return None
    name, label = wrong[0]
    width, count = min(map(len, found)), max(map(int, found)) + 1
    advice = "List the names in the order of their labels as classes=."
    if count <= 100_000 and all(each == str(int(each)).zfill(width) for each in found):
        spelling = "str(n)" if width == 1 else f"str(n).zfill({width})"
        advice = f"With classes=[{spelling} for n in range({count})], the numbers are the labels."
    return (
        f"the class folders are numbers, but as names are sorted, folder {name} gets label "
        f"{label}. {advice} With classes=sorted(names), the labels are torchvision's."
    )


def _unlike_training(location: str, path: str, found: list[str]) -> str | None:
    """A model's labels are those of its training folder, so a folder beside that must match it."""
    parent, own = os.path.split(os.path.abspath(location))
    if _is_training(own):
        return None
    for name in _subfolders(parent):
        is_alike = without_split(name) == without_split(own)
        is_partner = is_alike or name.lower() in ("train", "training")
        if not (is_partner and _is_training(name)):
            continue
        theirs = _subfolders(os.path.join(parent, name))
        is_related = len(theirs) > 1 and (without_split(own) or not set(theirs).isdisjoint(found))
        if is_related and theirs != found[: len(theirs)]:
            training = os.path.normpath(os.path.join(path, os.pardir, name))
            odd = sorted(set(theirs) - set(found)) or sorted(set(found) - set(theirs))
            verb = "lacks" if odd[0] in theirs else "adds"
            return (
                f"its classes are not those of {training!r}, so labels would differ: it {verb} "
                f"{listed(map(repr, odd), len(odd))}. Give both folders the same classes=, such "
                f"as fastload.open({training!r}).classes if that has them all."
            )
    return None


def _is_training(name: str) -> bool:
    return any(found[0].lower().startswith("train") for found in SPLIT.finditer(name))


def _subfolders(folder: str) -> list[str]:
    with suppress(PermissionError):
        found = (each.name for each in Disk().entries(folder) if each.kind == "folder")
        return sorted(name for name in found if not SYSTEM_ENTRY.fullmatch(name))
    return []
