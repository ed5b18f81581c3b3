"""Editors, type checkers and documentation tools can read every public name."""

import importlib
import inspect
import re
import typing

import pytest

import fastload as fl

MODULES = [
    "fastload",
    *(f"fastload.{m}" for m in ("datasets", "files", "ops", "tf_string", "torch", "dask")),
]


def members_of(cls):
    for base in cls.__mro__:
        for key, member in vars(base).items() if base.__module__.startswith("fastload") else ():
            member = member.fget if isinstance(member, property) else member
            if inspect.isfunction(member) and (key[0] != "_" or key == "__getitem__"):
                yield f"{cls.__name__}.{key}", member


@pytest.fixture(params=MODULES)
def public(request):
    """Each public function, class and method of a module, by name."""
    if request.param in ("fastload.torch", "fastload.dask"):
        pytest.importorskip(request.param.removeprefix("fastload."))
    module, found = importlib.import_module(request.param), {}
    for name in module.__all__:
        if callable(value := getattr(module, name)):
            found |= {name: value, **dict(members_of(value) if inspect.isclass(value) else ())}
    return found


def parameters(value):
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(function):
        return {}
    hints = typing.get_type_hints(function)
    return {name: hints[name] for name in inspect.signature(function).parameters if name != "self"}


def test_source_and_type_hints_are_found(public):
    for name, value in public.items():
        # `inspect` looks for a class in its public module, which only imports it.
        if not inspect.isclass(value):
            assert re.search(rf"def {name.rpartition('.')[2]}\b", inspect.getsource(value))
        typing.get_type_hints(value)


def test_public_objects_give_their_public_module_as_a_plain_string():
    for name in fl.__all__:
        if callable(value := getattr(fl, name)):
            assert (type(value.__module__), value.__module__) == (str, "fastload")


def test_no_parameter_is_any(public):
    hints = {(name, key): hint for name, v in public.items() for key, hint in parameters(v).items()}
    assert [place for place, hint in hints.items() if hint is typing.Any] == []


def test_docstring_lists_every_parameter(public):
    missing = []
    for name, value in public.items():
        section = (inspect.getdoc(value) or "").partition("Parameters\n----------\n")[2]
        listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\S.*", section.split("\n\n")[0])))
        missing += [
            (name, key) for key in parameters(value) if key not in listed and "__" not in name
        ]
    assert missing == []


def test_warning_of_loss_reaches_the_controller_of_pytest_xdist():
    remote = pytest.importorskip("xdist.remote")
    from execnet import dumps, loads
    from xdist.workermanage import unserialize_warning_message

    with pytest.warns(fl.DataLossWarning) as caught:
        fl.load(bytes(5), format=fl.Layout("<u2"), on_error="skip")
    sent = loads(dumps(remote.serialize_warning_message(caught[0])))
    assert type(unserialize_warning_message(sent).message) is fl.DataLossWarning
