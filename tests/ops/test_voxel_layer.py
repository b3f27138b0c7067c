import pytest
import torch

from mmvoxel import ops, voxel_layer
from mmvoxel.ops.notices import Reporter
from support import GRID, OFF_CENTRE, OUTSIDE, RANGE, SIZE, A, assert_same, cloud


def buffers(rows=4, device="cpu"):
    voxels = torch.zeros(rows, 10, 5, device=device)
    return voxels, voxels.new_zeros(rows, 3).int(), voxels.new_zeros(rows).int()


@pytest.mark.parametrize(
    "options, cell", [({}, [25, 500, 250]), ({"coord_order": "xyz"}, [250, 500, 25])]
)
def test_the_callers_buffers_are_filled(device, options, cell):
    points = cloud(OFF_CENTRE, OUTSIDE, A, OFF_CENTRE, device=device)
    voxels, coors, counts = outputs = buffers(device=device)
    assert voxel_layer.hard_voxelize(points, *outputs, SIZE, RANGE, 10, 4, 3, False, **options) == 2
    assert (coors[0].tolist(), counts.tolist()) == (cell, [2, 1, 0, 0])
    assert_same(voxels[:2], ops.hard_voxelize(points, GRID, 10, 4).voxels)
    voxel_layer.dynamic_voxelize(points, coors, SIZE, RANGE, 3, **options)
    assert coors[:2].tolist() == [cell, [-1, -1, -1]]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_the_scatter_pair_is_dynamic_scatter(device, reduce):
    feats = torch.randn(50, 3, device=device, requires_grad=True)
    coors = torch.randint(-1, 3, (50, 3), device=device).int()
    expected = ops.dynamic_scatter(feats, coors, reduce)
    reduced, cells, rows, counts = voxel_layer.dynamic_point_to_voxel_forward(feats, coors, reduce)
    assert_same([reduced, cells], expected)
    assert_same(cells[rows[rows >= 0].long()], coors[(coors >= 0).all(1)])
    upstream, gradient = torch.randn_like(reduced), torch.ones_like(feats)
    voxel_layer.dynamic_point_to_voxel_backward(
        gradient, upstream, feats, reduced, rows, counts, reduce
    )
    assert_same([gradient], torch.autograd.grad(expected.feats, feats, upstream))


def test_a_buffer_that_does_not_fit_is_refused_before_any_is_written():
    voxels, coors, counts = buffers()
    with pytest.raises(ValueError, match="num_points_per_voxel has 1 rows, but it needs 2"):
        voxel_layer.hard_voxelize(
            cloud(A, OFF_CENTRE), voxels, coors, counts[:1], SIZE, RANGE, 10, 4
        )
    assert not voxels.any()
    with pytest.raises(ValueError, match=r"voxels has shape \(4, 10, 5\).*\(any, 7, 5\)"):
        voxel_layer.hard_voxelize(cloud(A), voxels, coors, counts, SIZE, RANGE, 7, 4)
    with pytest.raises(ValueError, match="NDim is 2"):
        voxel_layer.dynamic_voxelize(cloud(A), coors, SIZE, RANGE, 2)


def test_an_empty_sample_warns_once(monkeypatch, recwarn):
    monkeypatch.setattr(voxel_layer._reporter, "about", Reporter().about)
    for _ in range(2):
        assert voxel_layer.hard_voxelize(cloud(OUTSIDE), *buffers(), SIZE, RANGE, 10, 4) == 0
    (warning,) = recwarn
    assert "1 point came in, lying in x 20 to 20" in str(warning.message)


@pytest.mark.parametrize(
    "at, dtype",
    [(0, torch.int32), (0, torch.float16), (1, torch.uint8), (1, torch.float32), (2, torch.int16)],
)
def test_a_buffer_whose_dtype_would_change_the_values_is_refused(at, dtype):
    outputs = list(buffers())
    outputs[at] = outputs[at].to(dtype)
    with pytest.raises(TypeError, match=f"has dtype {dtype}, which would change"):
        voxel_layer.hard_voxelize(cloud(A), *outputs, SIZE, RANGE, 10, 4)
    assert not any(each.any() for each in outputs)


def test_wider_buffers_are_filled():
    voxels, coors, counts = buffers()
    coors = coors.long()
    voxel_layer.hard_voxelize(cloud(A), voxels.double(), coors, counts, SIZE, RANGE, 10, 4)
    assert coors[0].tolist() == [25, 300, 150]
