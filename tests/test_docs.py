import doctest
import inspect
import re
import runpy

import pytest
import torch

from mmvoxel import ops
from mmvoxel._native import operator, tracing
from support import ROOT

pytestmark = pytest.mark.any_stack


@pytest.mark.filterwarnings("ignore::mmvoxel.ops.EmptySampleWarning")
@pytest.mark.parametrize(
    "page, name, columns",
    [
        ("README", "voxels", 5),
        ("docs/ops", "means", 5),
        ("docs/layers", "bev", 38),
        ("docs/sparse", "volume", 8),
    ],
)
def test_the_examples_run(page, name, columns):
    (code,) = re.findall(
        r"```python\n(import torch.*?)```", (ROOT / f"{page}.md").read_text(), re.S
    )
    names = {}
    exec(code, names)
    assert names[name].shape[-1] == columns


def test_the_command_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/write_commands.py"))
    remedy = "run: PYTHONPATH=plugin python docs/write_commands.py"
    assert script["PAGE"].read_text() == script["page_text"](), remedy


def _native_ops_of(name, monkeypatch):
    """Those that a public op calls when the example in its docstring runs."""
    from torch.utils._python_dispatch import TorchDispatchMode

    function, called = getattr(ops, name), set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "mmvoxel":
                called.add(op.overloadpacket.__name__)
            return op(*args, **kwargs or {})

    def recorded(*args, **kwargs):
        with monkeypatch.context() as patch, Recorder():
            patch.setattr(tracing, "sees_only_ops", lambda: True)  # so it uses the dispatcher
            return function(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(ops, name, recorded)
        examples = doctest.DocTestParser().get_examples(function.__doc__)
        exec("".join(each.source for each in examples), {"torch": torch})
    assert called, f"the example of {name} calls no native op"
    return [operator.OPS[each] for each in called]


@pytest.mark.skipif(not tracing.HAS_TORCH_LIBRARY, reason="needs torch 2.4")
def test_the_manual_lists_the_ops_with_no_onnx_form(monkeypatch):
    public = [name for name in ops.__all__ if inspect.isfunction(getattr(ops, name))]
    without_form = {
        name for name in public if not all(op.onnx_form for op in _native_ops_of(name, monkeypatch))
    }
    page = (ROOT / "docs/export.md").read_text()
    section = re.search(r"### Ops with no ONNX form\n(.*?)\n#", page, re.S)[1]
    assert set(re.findall(r"`(\w+)`", section)) == without_form
