"""Filling a module: its names and shapes are compared with the stored ones, and then it is read."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from fastload._core.options import Settings
from fastload._core.rows import Context
from fastload._core.schema import Name, spell_names
from fastload._core.source import ByteSource
from fastload._dataset.planning import Opened
from fastload._formats.safetensors.checkpoint import Checkpoint
from fastload._values.arrays import Shape
from fastload._values.tensors import torch_module
from fastload._weights.checkpoints import CheckpointLoad
from fastload._weights.fieldwise import FieldLoad
from fastload._weights.modules import LocalPart, local_parts, require_own
from fastload._weights.renames import propose
from fastload._weights.subtensors import TensorSlice
from fastload._weights.targets import is_distributed, target_of
from fastload._weights.ties import ties

Rename = Callable[[str], str | None] | Mapping[str, str | None] | None


class ModelTarget(NamedTuple):
    """What `load_into` gives `load` as `out`."""

    model: Any
    state: dict[str, Any]
    strict: bool
    rename: Rename


class ModelLoad:
    """It takes the arguments of a `FieldLoad`, and returns the missing and unexpected names."""

    def __init__(
        self,
        opened: Opened,
        settings: Settings,
        fields: None,
        rows: None,
        convert: None,
        bounds: Any,
        out: ModelTarget,
    ) -> None:
        self.opened = opened
        self.settings = settings
        self.bounds = bounds
        self.model, self.state, self.strict, self.rename = out
        if None in opened.fields:
            raise ValueError("load_into needs named tensors, but the source is one array")
        self.stored = [str(name) for name in opened.fields]

    def run(self, sources: list[ByteSource], context: Context, bar: Any) -> Any:
        with ExitStack() as stack:
            if isinstance(self.opened.fields, Checkpoint):
                stack.callback(self.opened.fields.close)
            renamed = self._renamed()
            filled = {name: value for name, value in self.state.items() if name in renamed}
            require_own(self.model, filled)
            missing = self._missing(filled)
            unexpected = [stored for name, stored in renamed.items() if name not in filled]
            if (missing or unexpected) and (self.strict or not filled):
                raise ValueError(self._mismatch(missing, unexpected))
            self._require_shapes({renamed[name]: value for name, value in filled.items()})

            # Of tied tensors that are both stored, the later wins, as in `load_state_dict`.
            distinct = {id(value): name for name, value in filled.items()}.values()
            parts = {renamed[name]: local_parts(name, filled[name]) for name in distinct}
            loads = self._loads(parts)
            for load in loads:
                load.prepare(sources, context)
            for load in loads:
                load.read(context, bar)
        return missing, unexpected

    def _renamed(self) -> dict[str, str]:
        """The stored name for each name that `rename` gives."""
        rename = self.rename or {}
        renamed: dict[str, str] = {}
        for stored in self.stored:
            name = rename.get(stored, stored) if isinstance(rename, Mapping) else rename(stored)
            if name is None:
                continue
            if not isinstance(name, str):
                raise TypeError(f"rename must give a name or None, not {name!r:.200}")
            if name in renamed:
                raise ValueError(f"rename gives {spell_names([renamed[name], stored])} one name")
            renamed[name] = stored
        return renamed

    def _missing(self, filled: Collection[str]) -> list[str]:
        """The names that aren't filled, and share neither a parameter nor memory with one that is.

        Memory alone wouldn't do for a DTensor, since a rank's shard may be empty.
        """
        reached = {id(self.state[name]) for name in filled}
        missing = [name for name, value in self.state.items() if id(value) not in reached]
        if not missing:
            return []
        plain: dict[Name, Any] = {
            name: target_of(value.data)
            for name, value in self.state.items()
            if isinstance(value, torch_module().Tensor) and not is_distributed(value)
        }
        tied = ties(plain, filled)
        return [name for name in missing if name not in tied]

    def _mismatch(self, missing: list[str], unexpected: list[str]) -> str:
        lines = ["the checkpoint's names differ from the model's, so nothing was filled."]
        if missing:
            lines.append(f"Only the model has {len(missing):,}: {spell_names(missing, 6)}.")
        if unexpected:
            lines.append(
                f"Only the checkpoint has {len(unexpected):,}: {spell_names(unexpected, 6)}."
            )
        rename, filled = propose(self.stored, self.state)
        if rename:
            lines.append(f"Pass rename={rename}")
        if spare := len(self.stored) - len(filled):
            lines.append(
                f"The model has no place for {spare:,} of the stored tensors. Old buffers and "
                "another task's head can be left out, but not a quantised weight's scale or a "
                "larger model's layers."
            )
        if not filled:
            lines.append("If it is the right checkpoint, give the model's names with rename=.")
        elif absent := self._missing(filled):
            lines.append(
                f"No stored tensor is named for {spell_names(absent, 6)}. Tie a weight that "
                "should be tied. For a new head, strict=False keeps the values that it has."
            )
        return "\n".join(lines)

    def _require_shapes(self, tensors: dict[str, Any]) -> None:
        shapes = self._stored_shapes(list(tensors))
        if wrong := [name for name, tensor in tensors.items() if tensor.shape != shapes[name]]:
            raise ValueError(
                f"{wrong[0]!r} has shape {shapes[wrong[0]]} in the checkpoint, but "
                f"{tuple(tensors[wrong[0]].shape)} in the model, so nothing was filled. The shapes "
                f"differ for {spell_names(wrong, 6)}. To keep the model's values, rename those "
                "to None and pass strict=False."
            )

    def _stored_shapes(self, names: list[str]) -> dict[str, Shape]:
        if isinstance(self.opened.fields, Checkpoint):
            return {
                name: file.header.shapes[file.numbers[name]]
                for file, some in self.opened.fields.by_file(names)
                for name in some
            }
        threads = self.settings.threads
        return {n: TensorSlice.of(self.opened, n, None, None, None, threads).shape for n in names}

    def _loads(self, parts: dict[str, list[LocalPart]]) -> list[FieldLoad]:
        """A load reads one box of each tensor, so only strided shards need more than one."""
        kind = CheckpointLoad if isinstance(self.opened.fields, Checkpoint) else FieldLoad
        loads = []
        for k in range(max(map(len, parts.values()), default=0)):
            boxes = {name: each[k] for name, each in parts.items() if k < len(each)}
            out = {name: box.target for name, box in boxes.items()}
            rows = {name: box.slices for name, box in boxes.items() if box.slices}
            convert = {name: target.dtype for name, target in out.items()}
            bounds = self.bounds
            if isinstance(bounds, Mapping):
                # Another rank may hold all of a tensor that has bounds.
                elsewhere = parts.keys() - out.keys()
                bounds = {name: each for name, each in bounds.items() if name not in elsewhere}
            loads.append(kind(self.opened, self.settings, list(out), rows, convert, bounds, out))
        return loads
