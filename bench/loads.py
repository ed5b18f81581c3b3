"""The fastload calls that the speed, memory and scaling rows share. They pickle."""

from functools import partial
from pathlib import Path
from typing import Any

import fastload as fl
from example_schemas import SCHEMAS, Spec
from inputs import MEAN, STD

TO_FLOAT: dict[str, Any] = {"image": fl.Convert("float32", divide=255)}


def normalise(axis: int) -> fl.Convert:
    return fl.Convert("float32", divide=255, mean=MEAN, std=STD, axis=axis)


def declared(schema: str) -> fl.Example:
    def features(specs: dict[str, Spec]) -> dict[str, fl.Feature]:
        return {name: fl.Feature(**vars(spec)) for name, spec in specs.items()}

    return fl.Example(features(SCHEMAS[schema].features), lists=features(SCHEMAS[schema].lists))


def examples(paths: list[Path], schema: str, **options: Any) -> partial[Any]:
    return partial(fl.load, paths, format=declared(schema), **options)
