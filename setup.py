"""Builds the Cython kernels. Everything else about the package is in pyproject.toml."""

import multiprocessing
import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("fastload/_kernels")
# FASTLOAD_CHECKED=1 turns Cython's index checks on, for `make sanitize` and `make fuzz`.
CHECKED = os.environ.get("FASTLOAD_CHECKED") == "1"
# One binary serves Python 3.11 and later. Free-threaded builds have no stable ABI.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")
# Cython's support for memoryviews is most of a small kernel's C. This module holds it for all.
SHARED = "fastload._kernels._cython"
# Any other way of starting processes would run this script again in each.
FORKS = multiprocessing.get_start_method() == "fork"

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        # Instrumented code takes minutes to optimise. Python's own flags include -fwrapv, which
        # would hide signed overflow from the sanitizer.
        flags = ["-O1", "-g1", "-fno-wrapv"] if CHECKED else ["-O3", "-g0"]
        # Fusing a multiply with an add would make results depend on the processor.
        flags.append("-ffp-contract=off")
        # Cython writes converters that nothing calls, and a kernel may use only part of a header.
        flags.append("-Wno-unused-function")
        for extension in self.extensions:
            msvc = self.compiler.compiler_type == "msvc"
            extension.extra_compile_args = ["/O2", "/fp:precise"] if msvc else flags
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()


def kernel(name: str, sources: list[str]) -> Extension:
    return Extension(
        name,
        sources,
        include_dirs=[KERNELS.as_posix()],
        depends=[header.as_posix() for header in sorted(KERNELS.glob("c/*.h"))],
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
        py_limited_api=STABLE_ABI,
    )


kernels = [
    kernel(f"fastload._kernels.{source.stem}", [source.as_posix()])
    for source in sorted(KERNELS.glob("*.pyx"))
]
setup(
    ext_modules=cythonize(
        [*kernels, kernel(SHARED, [])],
        shared_utility_qualified_name=SHARED,
        nthreads=(os.cpu_count() or 0) if FORKS else 0,
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives=DIRECTIVES,
    ),
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
