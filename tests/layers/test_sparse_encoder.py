from collections import OrderedDict

import pytest
import torch
from benchmarks.contenders import MAPTR_ENCODER
from benchmarks.workloads import WORKLOADS

from mmvoxel import SparseEncoder, ops, swap_axis_order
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
