from collections import OrderedDict

import pytest
import torch
from benchmarks.contenders import MAPTR_ENCODER
from benchmarks.workloads import WORKLOADS
from torch import nn

from mmvoxel import SparseEncoder, ops, swap_axis_order
from mmvoxel._native import operator
from support import GRID, MAPTR_LIDAR_ENCODER, assert_close, assert_same, trained_looking

XYZ_ENCODER = {
    key: value for key, value in MAPTR_LIDAR_ENCODER["backbone"].items() if key != "type"
}


def voxels():
    points = WORKLOADS["maptr"].recording.simulate()
    return ops.mean_voxelize([points[:3000], points[9000:10000]], GRID)[:2]


def in_spconv2_layout(weights):
    return OrderedDict(
        (k, v.permute(4, 0, 1, 2, 3) if v.dim() == 5 else v) for k, v in weights.items()
    )


@pytest.mark.needs("mmdet3d", "spconv")
@pytest.mark.parametrize(
    "options",
    [MAPTR_ENCODER, dict(in_channels=5, sparse_shape=[41, 600, 300])],
    ids=["MapTR's", "SECOND's"],
)
@torch.no_grad()
def test_mmdet3ds_weights_give_its_map(threads, options):
    from mmdet3d.models.middle_encoders import SparseEncoder as Theirs

    threads(1)  # spconv's CPU scatter races
    theirs, ours = trained_looking(Theirs(**options)), SparseEncoder(**options).eval()
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours(*voxels(), 2), theirs(*voxels(), 2), 1e-4)


@pytest.mark.parametrize("with_metadata", [True, False])
@pytest.mark.parametrize("layout", [OrderedDict, in_spconv2_layout])
@torch.no_grad()
def test_both_weight_layouts_load(layout, with_metadata):
    source, target = trained_looking(SparseEncoder(**MAPTR_ENCODER)), SparseEncoder(**MAPTR_ENCODER)
    weights = layout(source.state_dict())
    if with_metadata:
        weights._metadata = {key: {"version": 2} for key in source.state_dict()._metadata}
    target.load_state_dict(weights)
    assert_same(target.eval()(*voxels(), 2, sizes=None), source(*voxels(), 2))


def test_any_other_weight_shape_is_an_error():
    encoder = SparseEncoder(**MAPTR_ENCODER)
    weights = {**encoder.state_dict(), "conv_input.0.weight": torch.zeros(16, 5, 3, 3, 3)}
    with pytest.raises(RuntimeError, match=r"size mismatch for conv_input\.0\.weight"):
        encoder.load_state_dict(weights, strict=False)


@pytest.mark.parametrize("layout", [OrderedDict, in_spconv2_layout])
@torch.no_grad()
def test_swapped_weights_give_the_transposed_map(layout):
    zyx, xyz = (
        trained_looking(SparseEncoder(**MAPTR_ENCODER)),
        SparseEncoder(**XYZ_ENCODER, coord_order="xyz"),
    )
    weights = layout(zyx.state_dict())
    xyz.load_state_dict(swap_axis_order(weights))
    features, coors = voxels()
    bev = xyz.eval()(features, coors[:, [0, 3, 2, 1]], 2)
    assert bev.shape == (2, 256, 38, 75)
    assert_close(bev.transpose(2, 3), zyx(features, coors, 2))
    assert_same(list(swap_axis_order(swap_axis_order(weights)).values()), list(weights.values()))


def test_swapping_touches_only_the_chosen_encoder():
    kernel = torch.randn(3, 3, 3, 5, 16)
    weights = {
        "a.conv_input.0.weight": kernel,
        "b.conv_input.0.weight": kernel,
        "a.dense.weight": kernel,
    }
    assert_same(
        list(swap_axis_order(weights, "a.").values()), [kernel.transpose(0, 2), kernel, kernel]
    )
    with pytest.raises(ValueError, match=r"no SparseEncoder weights.*state_dict"):
        swap_axis_order({"state_dict": weights})


@pytest.mark.parametrize(
    "coors, message",
    [
        ([[0, 250, 500, 25]], r"\(0, 250, 500, 25\).*\[41, 600, 300\].*zyx"),
        ([[1, 0, 0, 0]], "outside a batch of 1"),
        ([[0, -1, -1, -1]], "outside"),
        ([[0, 1, 2, 3], [0, 1, 2, 3]], "more than once"),
    ],
)
def test_bad_cells_are_refused(device, coors, message):
    encoder, coors = SparseEncoder(5, [41, 600, 300]).to(device), torch.tensor(coors, device=device)
    with pytest.raises(ValueError, match=message):
        encoder(torch.ones(len(coors), 5, device=device), coors, 1)


def small_encoder(**options):
    stages = dict(encoder_channels=((8, 8), (8,)), encoder_paddings=((1, 1), (1,)))
    return SparseEncoder(
        5,
        [41, 600, 300],
        base_channels=8,
        output_channels=8,
        block_type="basicblock",
        **stages,
        **options,
    )


def _norms(encoder):
    return [name for name, each in encoder.named_modules() if isinstance(each, nn.BatchNorm1d)]


@pytest.mark.parametrize("rows", [0, 1, None])
@pytest.mark.parametrize("training", [True, False])
def test_a_hook_on_each_norm_fires_and_changes_nothing(training, rows):
    encoder, fired = trained_looking(small_encoder()).train(training), []
    inputs = [each[:rows] for each in voxels()]
    expected = encoder(*inputs, 2)
    for name in _norms(encoder):
        encoder.get_submodule(name).register_forward_hook(lambda *_, name=name: fired.append(name))
    assert_close(encoder(*inputs, 2), expected)
    assert fired == _norms(encoder) and len(fired) == 7


def test_a_norm_may_be_swapped_for_any_module():
    swapped, neutral = small_encoder().eval(), small_encoder(norm_cfg=dict(type="BN1d", eps=1e-12))
    neutral.load_state_dict(swapped.state_dict())
    for name in _norms(swapped):
        parent, _, child = name.rpartition(".")
        setattr(swapped.get_submodule(parent), child, nn.Identity())
    assert_close(swapped(*voxels(), 2), neutral.eval()(*voxels(), 2))


@pytest.mark.parametrize("rows", [0, 1, None])
@pytest.mark.parametrize(
    "norm_cfg, name",
    [(dict(type="GN", num_groups=2), "gn"), (dict(type="LN"), "ln"), (dict(type="SyncBN"), "bn")],
)
def test_the_other_norms_train(real_device, norm_cfg, name, rows):
    encoder = small_encoder(norm_cfg=norm_cfg).to(real_device)
    bev = encoder(*(each[:300][:rows].to(real_device) for each in voxels()), 2)
    bev.square().sum().backward()
    assert f"encoder_layers.encoder_layer1.0.{name}2.weight" in encoder.state_dict()
    assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters())
    assert bool(bev.detach().any()) == (rows != 0)


def test_the_stages_have_spconvs_attributes():
    features, coors = voxels()
    _, (first, second) = SparseEncoder(
        5, [41, 600, 300], encoder_channels=((16,), (32,)), return_middle_feats=True
    )(features, coors, 2)
    assert_same(first.indices, coors)
    assert (second.spatial_shape, second.batch_size) == ([21, 300, 150], 2)
    assert second.replace_feature(second.features[:, :1]).dense().shape == (2, 1, 21, 300, 150)


def test_it_saves_the_released_layout():
    assert small_encoder().state_dict()["conv_input.0.weight"].shape == (3, 3, 3, 5, 8)


def test_inference_mode():
    encoder = trained_looking(small_encoder())
    expected = encoder(*voxels(), 2)
    with torch.inference_mode():
        assert_same(encoder(*voxels(), 2), expected)


@pytest.mark.skipif(not operator.HAS_TORCH_LIBRARY, reason="needs torch 2.4")
@pytest.mark.slow
def test_torch_compile_gives_the_eager_result_and_gradients():
    encoder, results = small_encoder(), []
    for run in (encoder, torch.compile(encoder, backend="aot_eager")):
        bev = run(*voxels(), 2)
        results.append([bev, *torch.autograd.grad(bev.square().sum(), list(encoder.parameters()))])
    for eager, compiled in zip(*results):
        assert_close(compiled, eager, 1e-3)
