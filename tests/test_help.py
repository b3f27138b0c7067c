"""help() on a public name describes its parameters and has an example that runs."""

import doctest
import inspect
import re
from typing import NamedTuple

import pytest
import torch

import mmvoxel
from mmvoxel import layers, ops, sparse, voxel_layer
from mmvoxel.predict import LivePredictor, MapPredictor, Predictor

MODULES = [ops, ops.reference, sparse, voxel_layer, layers]
EXPORTED = [getattr(module, name) for module in MODULES for name in module.__all__]

# Add a function, class or module here to check its help().
PUBLIC = [
    *(each for each in EXPORTED if not inspect.ismodule(each)),
    ops,
    sparse,
    *(getattr(mmvoxel, name) for name in ("swap_axis_order", "read_points", "replace_ops")),
    mmvoxel.MapDataset,
    mmvoxel.MapInference,
    mmvoxel.MapTRv2,
    mmvoxel.MapTRv2Lidar,
    mmvoxel.StaticBranch,
    Predictor,
    MapPredictor,
    LivePredictor,
]


def _name(item):
    return item.__name__ if inspect.ismodule(item) else f"{item.__module__}.{item.__name__}"


def _public_members(item):
    """A class's methods and properties by name, without those that only torch defines."""
    found = {}
    for cls in reversed(item.__mro__) if inspect.isclass(item) else ():
        if cls is item or cls.__module__.startswith("mmvoxel."):
            found.update(vars(cls))
    return {
        name: getattr(item, name)
        for name, member in found.items()
        if not name.startswith("_") and name != "extra_repr"
        if inspect.isfunction(member) or isinstance(member, (classmethod, staticmethod, property))
    }


def _undescribed(names, text):
    """A name counts if it heads an entry, as in `a, b: ...`, or stands in backticks."""
    heads = re.findall(r"^\s*([\w*, ]+):", text, re.MULTILINE)
    described = {*re.findall(r"\w+", " ".join(heads)), *re.findall(r"`(\w+)`", text)}
    return [name for name in names if name not in described and name != "self"]


def _parameters(item):
    if isinstance(item, property) or inspect.ismodule(item):
        return []
    return inspect.signature(item.__init__ if inspect.isclass(item) else item).parameters


def gaps(item):
    """What the docstrings of `item` and of its public members leave out."""
    text = item.__doc__ or ""
    if hasattr(item, "_fields"):
        return _undescribed(item._fields, text)
    if inspect.isclass(item) and issubclass(item, Warning):
        return [] if text else ["a docstring"]
    missing = _undescribed(_parameters(item), text)
    if not doctest.DocTestParser().get_examples(text):
        missing.append("an example")
    for name, member in _public_members(item).items():
        if member.__doc__:
            missing += [f"{name}({p})" for p in _undescribed(_parameters(member), member.__doc__)]
        else:
            missing.append(f"a docstring for {name}")
    return missing


def example_failures(item):
    """doctest's report, or "". As in torch's own docs, examples need not import torch."""
    report = []
    for name, each in {_name(item): item, **_public_members(item)}.items():
        test = doctest.DocTestParser().get_doctest(
            each.__doc__ or "", {"torch": torch}, name, "", 0
        )
        doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    return "".join(report)


@pytest.mark.parametrize("item", PUBLIC, ids=_name)
def test_the_help_is_complete(item):
    assert gaps(item) == []


@pytest.mark.parametrize("item", PUBLIC, ids=_name)
def test_the_examples_print_what_they_show(item, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # so that an example may write files
    report = example_failures(item)
    assert not report, report


def test_gaps_and_a_wrong_example_are_found():
    class Scale(torch.nn.Module):
        """Multiplies by a factor, and adds a shift.

        Args:
            factor: a float.
        """

        def __init__(self, factor, shift): ...

        def reset(self): ...

        def forward(self, values):
            """
            >>> torch.ones(1).tolist()
            [2.0]
            """

    class Pair(NamedTuple):  # its automatic docstring names the field, but does not describe it
        first: int

    assert gaps(Scale) == ["shift", "an example", "a docstring for reset", "forward(values)"]
    assert gaps(Pair) == ["first"]
    assert "Got:\n    [1.0]" in example_failures(Scale)


def test_no_public_name_is_left_out():
    exported = [getattr(mmvoxel, name) for name in mmvoxel.__all__]
    listed = [*PUBLIC, *MODULES, mmvoxel.PointLayoutWarning]
    assert [each for each in exported if each not in listed] == []
