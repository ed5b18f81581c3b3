"""The manual and the public docstrings: their examples run, and their links lead somewhere."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import fastload as fl

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(?P<language>\S*)[^\n]*\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)
# Each optional package, and what shows that an example needs it.
OPTIONAL = {
    "PIL": r"\bPIL\b",
    "accelerate": r"\baccelerate\b",
    "dask": r"\bdask\b",
    "datasets": r"\bimport datasets\b",
    "h5py": r"\bh5py\b",
    "jax": r"\bjax\b",
    "lightning": r"\blightning\b",
    "pyarrow": r"\bpyarrow\b|\.to_arrow\(|\.(arrow|parquet)\b",
    "soundfile": r"\bsoundfile\b",
    "tensorflow": r"\btensorflow\b|\btf\.",
    "torch": r"\btorch\b",
    "tqdm": r"\btqdm\b|progress=True",
    "transformers": r"\btransformers\b",
}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples_in(text, first_line=0):
    examples = doctest.DocTestParser().get_examples(text)
    for example in examples:
        example.lineno += first_line
    return examples


def needs_of(examples):
    code = "".join(example.source for example in examples)
    return frozenset(package for package, sign in OPTIONAL.items() if re.search(sign, code))


def run(examples, name, names):
    for package in sorted(needs_of(examples)):
        pytest.importorskip(package)
    report = []
    test = doctest.DocTest(examples, {"__name__": "__main__", **names}, name, name, 0, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    if runner.run(test, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)


def blocks_of(page):
    """The examples of each fenced block, and of the prose in between."""
    line = 0
    for piece in re.split(r"(?m)^ *```.*$", text_of(page)):
        if examples := examples_in(piece, line):
            yield examples
        line += piece.count("\n")


def runs_of(page):
    """One run without optional packages, and one for each set of them that a block needs."""
    for needs in sorted({needs_of(block) for block in blocks_of(page)}, key=sorted):
        marks = [pytest.mark.tensorflow] if "tensorflow" in needs else []
        yield pytest.param(page, needs, marks=marks, id="+".join([name_of(page), *sorted(needs)]))


@pytest.mark.parametrize(("page", "needs"), [each for page in PAGES for each in runs_of(page)])
def test_page_examples_run(page, needs):
    examples = [each for block in blocks_of(page) if needs_of(block) <= needs for each in block]
    run(examples, name_of(page), {} if page == README else {"fl": fl, "np": np})


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_python_block_is_an_example(page):
    unchecked = [
        block["code"]
        for block in FENCE.finditer(text_of(page))
        if block["language"].lower().startswith("py") and not examples_in(block["code"])
    ]
    assert not unchecked


def prose_of(page):
    return FENCE.sub("", text_of(page))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ +(.+)$", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)", prose) if not re.match(r"\w+:", link)]


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (
        not anchor or target.suffix != ".md" or anchor in anchors_of(target)
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    assert [link for link in links_of(page) if not resolves(page, link)] == []


def test_readme_lists_every_page():
    assert {name_of(page) for page in PAGES[1:]} <= set(links_of(README))


def members_of(name, value):
    """A public object, and the public methods and properties that fastload gives it."""
    yield name, value
    for base in value.__mro__ if inspect.isclass(value) else ():
        for key, member in vars(base).items() if base.__module__.startswith("fastload") else ():
            is_code = inspect.isroutine(member) or isinstance(member, property)
            if is_code and not key.startswith("_"):
                yield f"{name}.{key}", getattr(value, key)


def public_objects(module):
    found = {}
    for key in module.__all__:
        value, name = getattr(module, key), f"{module.__name__}.{key}"
        if isinstance(value, dict):
            continue
        found |= public_objects(value) if inspect.ismodule(value) else dict(members_of(name, value))
    return found


PUBLIC = public_objects(fl)


def check_docstring(name, value):
    # An override inherits its docstring, but a class needs one of its own.
    docstring = value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
    examples = examples_in(docstring or "")
    assert examples, f"{name} needs a docstring with an example"
    run(examples, name, {"fl": fl, "np": np})


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_has_an_example_that_runs(name):
    check_docstring(name, PUBLIC[name])


@pytest.mark.parametrize("package", ["torch", "dask"])
def test_adapter_docstrings_have_examples_that_run(package, tmp_path_factory, monkeypatch):
    pytest.importorskip(package)
    for name, value in public_objects(import_module(f"fastload.{package}")).items():
        if value not in PUBLIC.values():
            monkeypatch.chdir(tmp_path_factory.mktemp("docstring"))
            check_docstring(name, value)
