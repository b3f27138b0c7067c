import copy
import pickle

import pytest
import torch

from mmvoxel import DynamicScatter, MeanVoxelEncoder, Voxelization, ops
from support import GRID, RANGE, SIZE, A, B, C, assert_close, assert_same, cloud


def test_the_voxel_cap_follows_the_mode_and_warns_once(recwarn):
    layer, points = Voxelization(SIZE, RANGE, 10, (1, 2)), cloud(A, B, C)
    assert len(layer.train()(points).coors) == 1
    assert len(layer.eval()(points).coors) == 2
    assert [each.category for each in recwarn] == [ops.MaxVoxelsWarning]


@pytest.mark.parametrize("caps", [(-1,), (10, -1), (-1, (-1, -1))])
def test_minus_one_means_dynamic(caps):
    points = cloud(A, B, A)
    assert_same(Voxelization(SIZE, RANGE, *caps)(points), ops.dynamic_voxelize(points, GRID))


def test_the_fast_mode_gives_the_same_result():
    points = cloud(*[A] * 1000)
    voxels = Voxelization(SIZE, RANGE, 10, deterministic=False)(points).voxels
    assert voxels[0, :, 3].tolist() == list(range(10))


def test_a_used_layer_can_be_copied_and_pickled():
    layer = Voxelization(SIZE, RANGE, 10, coord_order="xyz")
    expected = layer(cloud(A))
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_same(clone(cloud(A)), expected)


@pytest.mark.needs("mmcv._ext")
def test_the_attributes_are_mmcvs():
    import mmcv.ops

    ours, theirs = (each(SIZE, RANGE, 10, [9, 8]) for each in (Voxelization, mmcv.ops.Voxelization))
    for name in ("voxel_size", "point_cloud_range", "max_num_points", "max_voxels", "pcd_shape"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert_same(ours.grid_size, theirs.grid_size)


@pytest.mark.parametrize("columns", [None, 4])
def test_the_mean_encoder_agrees_with_the_fused_mean(columns):
    layer, points = Voxelization(SIZE, RANGE, 3), torch.randn(2000, 5) * 0.3
    voxels, coors, counts = layer(points)
    means = MeanVoxelEncoder(columns)(voxels, counts, coors, "image features", "metas")
    assert_close(means, layer.mean(points).means[:, :columns])


def test_the_mean_encoder_does_not_overflow_or_divide_by_zero():
    voxels = torch.stack([torch.full((10, 4), 1e4), torch.zeros(10, 4)]).half()
    assert MeanVoxelEncoder()(voxels, torch.tensor([10, 0]), None)[:, 0].tolist() == [1e4, 0]
    with pytest.raises(ValueError, match="num_features is 5, but the points have only 4"):
        MeanVoxelEncoder(5)(voxels, torch.tensor([10, 0]), None)


@pytest.mark.parametrize("average, expected", [(True, [2, 7]), (False, [3, 7])])
def test_dynamic_scatter_takes_a_batch_with_an_empty_sample(average, expected):
    coors = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 1], [2, 1, 1, 1]], dtype=torch.int32)
    feats, cells = DynamicScatter(SIZE, RANGE, average)(torch.tensor([[1.0], [3], [7]]), coors)
    assert (feats.flatten().tolist(), cells[:, 0].tolist()) == (expected, [0, 2])
