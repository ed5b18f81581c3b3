"""Peak memory, growth with size, and import time."""

import compileall
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

import fastload as fl
import loads
import probes
from contest import OURS, Contest
from equality import flatten
from inputs import Inputs
from machine import LINUX, in_new_process
from numpy_peers import mapped
from report import Report

SQUARE = (8192, 8192)
SLACK_MIB = 32
Load = Callable[[Inputs], partial[Any]]

FIXED: dict[str, Load] = {
    "cifar_uint8": lambda inputs: partial(fl.load, inputs.cifar()),
    "cifar_float32": lambda inputs: partial(fl.load, inputs.cifar(), convert=loads.TO_FLOAT),
    "rsv": lambda inputs: partial(fl.load, inputs.rsv()),
    "fvecs": lambda inputs: partial(fl.load, inputs.fvecs()),
    "npy": lambda inputs: partial(fl.load, inputs.npy(SQUARE)),
    "npy_out": lambda inputs: partial(fl.load, inputs.npy(SQUARE)),
    "npy_fortran": lambda inputs: partial(fl.load, inputs.npy(SQUARE, order="F")),
    "npz": lambda inputs: partial(fl.load, inputs.npz(compressed=False)),
    "mnist_gz": lambda inputs: partial(fl.load, inputs.mnist_gz()),
}
VARIABLE: dict[str, Load] = {
    "tabular": lambda inputs: loads.examples(inputs.tfrecords("tabular"), "tabular"),
    "images": lambda inputs: loads.examples(inputs.tfrecords("images"), "images"),
    "tokens": lambda inputs: loads.examples(inputs.tfrecords("tokens"), "tokens"),
    "tokens_inferred": lambda inputs: partial(fl.load, inputs.tfrecords("tokens")),
    "tokens_gzip": lambda inputs: loads.examples(inputs.tfrecords("tokens", 1, True), "tokens"),
}


@pytest.mark.skipif(not LINUX, reason="needs /proc")
@pytest.mark.parametrize("name", FIXED | VARIABLE)
def test_peak_memory(report: Report, inputs: Inputs, name: str) -> None:
    load = (FIXED | VARIABLE)[name](inputs)
    out_shape = mapped(load.args[0]).shape if name == "npy_out" else None
    peak, result = in_new_process(probes.load_peak, load, out_shape)
    limit = (1.3 if name in VARIABLE else 1) * result + SLACK_MIB
    report.note(f"Peak memory of load: {name}", peak, "MiB", limit, f"result: {result:,.0f} MiB")


@pytest.mark.parametrize("name", ["cifar_uint8", "tabular", "tokens"])
def test_ten_times(contest: Contest, report: Report, inputs: Inputs, name: str) -> None:
    """Upwards from the usual size: a tenth of it would fit in the processor's cache."""
    load = (FIXED | VARIABLE)[name](inputs)
    options: dict[str, Any] = {"format": "cifar10", **load.keywords}
    one, ten = (partial(fl.load, inputs.repeated(load.args[0], n), **options) for n in (1, 10))
    expected = flatten(one())
    for key, array in flatten(ten()).items():
        assert all(
            (part == expected[key]).all() for part in array.reshape(10, *expected[key].shape)
        )
    del expected, array

    ms = contest.race(ten, {"one": one})
    detail = f"{ms[OURS]:,.0f} ms against {ms['one']:,.1f} ms"
    report.note(f"Time at ten times the size: {name}", ms[OURS] / ms["one"], "x", 11, detail)


def test_import(contest: Contest, report: Report) -> None:
    def importing(module: str) -> Callable[[], Any]:
        return partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)

    # pip compiles what it installs, as it did numpy, but a checkout may have no bytecode yet.
    compileall.compile_dir(fl.__path__[0], quiet=1)
    # numpy is named so that importing it lazily could not hide its cost.
    others = {"numpy": importing("numpy"), "used": importing("numpy, fastload; fastload.load")}
    ms = contest.race(importing("numpy, fastload"), others)
    detail = f"{ms[OURS]:.0f} ms against {ms['numpy']:.0f} ms, with Python's start"
    report.note("import fastload, beyond import numpy", ms[OURS] - ms["numpy"], "ms", 30, detail)
    what = "The same, with what the first load imports"
    report.note(what, ms["used"] - ms["numpy"], "ms")
