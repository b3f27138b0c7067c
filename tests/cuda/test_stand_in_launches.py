"""One table of what each stand-in asks of a GPU, beside what its original did."""

import importlib
import inspect
import pkgutil

import pytest
import torch

import launch_rows
from mmvoxel.standins.extensions import SHIMS
from mmvoxel.standins.projects import PROJECTS
from support import functions_of

ROWS = [
    row
    for file in pkgutil.iter_modules(launch_rows.__path__)
    for row in importlib.import_module(f"launch_rows.{file.name}").ROWS
]


_MODULES = {
    name: contents
    for project in PROJECTS.values()
    for package in project.packages
    for name, contents in package.modules.items()
}
_ADAPTERS = "with_numbers.", "_ending_in."
_NEVER_ON_A_GPU = {"get_compiler_version", "get_compiling_cuda_version", "nms_match", "softnms"}


def _function(row, folder):
    if row.extension in _MODULES:
        return _MODULES[row.extension][row.function]
    if not row.project_calls:
        return functions_of(row.extension)[row.function]
    (folder / "wrapper.py").write_text(f"{row.extension}.{row.project_calls}()")
    return functions_of(row.extension, folder)[row.function]


def _as_parameter(row):
    marks = [pytest.mark.needs("torchvision")] if row.in_torchvision else []
    return pytest.param(row, id=f"{row.extension}.{row.function}", marks=marks)


@pytest.mark.parametrize("row", [*map(_as_parameter, ROWS)])
def test_a_stand_in_costs_about_what_its_original_did(fake_gpu, tmp_path, row):
    function, (given, options) = _function(row, tmp_path), row.arguments()
    given = [
        x.cuda() if torch.is_tensor(x) and at not in row.on_cpu else x for at, x in enumerate(given)
    ]
    fake_gpu.reset()
    with torch.no_grad():
        function(*given, **options)
    launches, waits = row.original
    assert fake_gpu.waits <= waits, fake_gpu.torch_waits
    allowed = launches + 2 if row.is_fused else 3 * launches
    assert 0 < fake_gpu.launches <= allowed - row.in_torchvision, fake_gpu.torch_launches


def _body(function):
    """What a function runs, whichever project's names and conventions it is given."""
    inner = getattr(function, "func", None) or getattr(function, "__wrapped__", None)
    if not inner and getattr(function, "__qualname__", "").startswith(_ADAPTERS):
        inner = inspect.getclosurevars(function).nonlocals["function"]
    return _body(inner) if inner else getattr(function, "__func__", function)


def test_every_stand_in_has_a_row(tmp_path):
    counted = {_body(_function(row, tmp_path)) for row in ROWS}
    missing = {
        name
        for shim in SHIMS
        if shim.extension != "sptr_cuda"  # which has no kernel of its own, as its docs say
        for name, function in shim.functions.items()
        if _body(function) not in counted
    }
    assert {name for name in missing if "cpu" not in name} <= _NEVER_ON_A_GPU
