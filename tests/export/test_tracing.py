"""A tracer that cannot see a kernel is refused, on every torch."""

import io

import pytest
import torch

import mmvoxel
from graph_cases import EVERYTHING, make_cloud
from map_models import tiny_model
from mmvoxel._native import tracing

pytestmark = pytest.mark.filterwarnings("ignore")
REFUSAL = "cannot trace mmvoxel's ops.*torch.export.export"


@pytest.mark.parametrize("with_gradients", [False, True])
@pytest.mark.parametrize("name", EVERYTHING)
def test_jit_trace_is_refused(name, with_gradients):
    module, points = EVERYTHING[name](), make_cloud(40).requires_grad_(with_gradients)
    with torch.set_grad_enabled(with_gradients), pytest.raises(RuntimeError, match=REFUSAL):
        torch.jit.trace(module, points)
    module(points.detach())  # and tracing has ended


def test_a_map_model_is_refused():
    with pytest.raises(RuntimeError, match=REFUSAL):
        torch.jit.trace(mmvoxel.MapInference(tiny_model()), make_cloud(40))


def test_the_old_onnx_exporter_is_refused():
    old = {"dynamo": False} if tracing.HAS_TORCH_LIBRARY else {}
    with pytest.raises(RuntimeError, match=r"dynamo=False.*dynamo=True"):
        torch.onnx.export(EVERYTHING["SECOND"](), make_cloud(40), io.BytesIO(), **old)


def test_fx_is_refused():
    from torch import fx

    with pytest.raises(RuntimeError, match=f"symbolic_trace {REFUSAL}"):
        fx.symbolic_trace(EVERYTHING["Voxelization"]())


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="needs torch 2")
@pytest.mark.parametrize("name", EVERYTHING)
def test_make_fx_on_real_tensors_is_refused(name):
    from torch.fx.experimental.proxy_tensor import make_fx

    with pytest.raises(RuntimeError, match=f"make_fx {REFUSAL}"):
        make_fx(EVERYTHING[name]())(make_cloud(40))


def test_the_mean_encoder_has_no_kernel_and_traces_rightly():
    encoder = mmvoxel.MeanVoxelEncoder(3)
    traced = torch.jit.trace(encoder, (torch.rand(4, 2, 5), torch.ones(4).int()))
    other = torch.rand(7, 3, 5), torch.arange(7).int()
    assert torch.equal(traced(*other), encoder(*other))
