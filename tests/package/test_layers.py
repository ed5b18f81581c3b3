"""Imports point downward and form no circle, and the package imports little besides numpy."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import fastload

PACKAGE = Path(fastload.__file__).parent
# From the bottom. Parts that share a layer don't use each other.
LAYERS = [
    ["_kernels"],
    ["_values"],
    ["_core"],
    ["_storage"],
    ["_tables"],
    ["_stages"],
    ["_views"],
    ["_formats"],
    ["_batching"],
    ["_dataset"],
    ["_weights"],
    ["_api", "_ranks", "_released"],
    ["datasets", "files", "ops", "tf_string"],
    ["__init__"],
    ["torch", "dask"],
    ["_trainers"],
    ["transformers", "_cli"],
    ["__main__"],
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyi", ".pyx", ".pxd")]


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].partition(".")[0]


def imported_names(path):
    text = path.read_text(encoding="utf8")
    if path.suffix in (".pyx", ".pxd"):
        # Only the imports are kept, and those are Python once `cimport` is spelt `import`.
        statement = r"^ *((?:from \S+ )?c?import (?:\([^)]*\)|.*))"
        text = "\n".join(re.findall(statement, text, re.MULTILINE)).replace("cimport", "import")
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import, which would escape this test"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_part_has_a_layer():
    assert set(map(part_of, SOURCES)) == set(HEIGHT)


def test_imports_point_only_downward():
    upward = []
    for path in SOURCES:
        for name in imported_names(path):
            package, part, *_ = f"{name}.".split(".")
            # Any other name comes from the package's face.
            part, own = part if part in HEIGHT else "__init__", part_of(path)
            if package == "fastload" and part != own and HEIGHT[part] >= HEIGHT[own]:
                upward.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert upward == []


def test_kernels_import_nothing_above_them():
    """Nor do they call up: nothing of ours reaches them but through their arguments."""
    names = {n for path in SOURCES if part_of(path) == "_kernels" for n in imported_names(path)}
    assert all(n.startswith("fastload._kernels") for n in names if n.startswith("fastload"))


def module_of(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def test_no_imports_form_a_circle():
    """Those inside functions, and those that are only for type hints, count too."""
    graph = {module_of(path): set() for path in SOURCES}
    for path in SOURCES:
        for name in imported_names(path):
            # The last part is either a module, or a name in one.
            module = name if name in graph else name.rpartition(".")[0]
            graph[module_of(path)] |= {module} & graph.keys() - {module_of(path)}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("fastload._core.rows") < order.index("fastload._dataset.dataset")


def test_command_line_reads_files_only_through_the_public_api():
    shared = r"_values\.(errors\.printable$|pictures\.|progress\.)"
    names = {n for path in SOURCES if part_of(path) == "_cli" for n in imported_names(path)}
    private = {
        name for name in names if re.match(rf"fastload\.(?!_cli|{shared}|__version__)_", name)
    }
    assert private == set()


def test_no_two_classes_share_a_name():
    texts = [path.read_text(encoding="utf8") for path in SOURCES if path.suffix in (".py", ".pyx")]
    pattern = re.compile(r"^(?:cdef )?(?:class|struct) (\w+)", re.MULTILINE)
    names = Counter(name for text in texts for name in pattern.findall(text))
    assert [name for name, count in names.items() if count > 1] == []


def test_import_needs_only_numpy_and_the_standard_library():
    code = (
        "import sys, numpy; old = set(sys.modules); from fastload import *;"
        "print(*set(sys.modules) - old)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    # Compiled kernels register these, which are no packages.
    packages = {
        name for name in packages if not re.match("_cython_|(_cython|cython_runtime)$", name)
    }
    assert packages - {"numpy"} == {"fastload"}
    assert "fastload._cli" not in modules
