"""Which values of `convert` ask for a stage. Nothing outside this folder names a kind of stage."""

from collections.abc import Callable, Mapping
from typing import Any

from fastload._core.options import Settings
from fastload._core.rows import RowSource
from fastload._core.schema import Name
from fastload._core.stage import Stage
from fastload._stages.image.annotations import BoxesStage, MaskStage
from fastload._stages.image.stage import ImageStage
from fastload._stages.staged import Staged
from fastload._stages.text import TextStage
from fastload._tables.joins import SideBySide
from fastload._values.annotations import Boxes, Mask
from fastload._values.image import Image

# A stage is made from its source, its field's name, every field's `convert`, and the settings.
STAGES: dict[type, Callable[[RowSource, Name, Mapping[Name, Any], Settings], Stage]] = {
    Image: ImageStage,
    Mask: MaskStage,
    Boxes: BoxesStage,
    str: TextStage,
}


def _kind(convert: object) -> type:
    """`convert=str` asks for text. An instance of `str` names a dtype."""
    if isinstance(convert, str):
        return object
    return str if convert is str else type(convert)


def is_stage(convert: object) -> bool:
    """Whether this value asks for a stage, and not for numbers to be converted as they are read."""
    return issubclass(_kind(convert), tuple(STAGES))


def with_stages(source: RowSource, converts: Mapping[Name, Any], settings: Settings) -> RowSource:
    """`source`, with the stages that `converts` asks for on its fields, if there are any."""
    names = [name for name in source.schema if is_stage(converts.get(name))]
    if not names:
        return source
    for table in source.tables():
        table.make_repeatable()
    stages = [
        make(source, name, converts, settings)
        for name in names
        for kind, make in STAGES.items()
        if issubclass(_kind(converts[name]), kind)
    ]
    return Staged(source, stages, settings)


def with_stages_across(
    parts: list[RowSource], converts: Mapping[Name, Any], settings: Settings
) -> list[RowSource]:
    """`with_stages` for columns that are stored apart. Those that stages relate are joined."""
    names = [name for name, each in converts.items() if isinstance(each, Image | Mask | Boxes)]
    related = [part for part in parts if part.schema.keys() & names]
    if len(related) > 1:
        for table in SideBySide(related, []).tables():
            table.make_repeatable()
        # Images of unequal counts, such as a training and a test set, have nothing in common.
        has_follower = any(getattr(converts[name], "like", None) for name in names)
        if has_follower or len({part.index() for part in related}) == 1:
            joined = SideBySide(related, [name for part in related for name in part.schema])
            parts = [joined, *(part for part in parts if part not in related)]
    return [with_stages(part, converts, settings) for part in parts]
