import importlib

import pytest
import torch

import mmvoxel
from mmvoxel.other_packages import has_mmcv1
from mmvoxel.train.registries.shared import deferred
from support import OFF_CENTRE, RANGE, SIZE, cloud, python


@pytest.fixture
def models():
    importlib.import_module("mmvoxel.registry")
    return importlib.import_module("mmcv.cnn" if has_mmcv1() else "mmengine.registry").MODELS


def test_importing_mmvoxel_needs_only_torch_and_numpy_and_starts_nothing():
    code = """
import sys, torch, numpy
before = set(sys.modules)
import mmvoxel
new = {name.split(".")[0] for name in set(sys.modules) - before}
others = [name for name in new if "site-packages" in repr(sys.modules[name])]
print(others, torch.cuda.is_initialized(), mmvoxel._native.loader.library.cache_info().currsize)
"""
    assert python("-c", code).endswith("[] False 0\n")


def test_registering_imports_no_package_of_an_extra():
    """Besides those that mmcv, mmengine and mmdet import themselves."""
    code = """
import importlib, sys
from mmvoxel.other_packages import has_mmcv1, is_installed
theirs = ["mmcv.cnn", "mmdet.datasets"] if has_mmcv1() else ["mmengine.registry"]
for name in theirs:
    if is_installed(name.partition(".")[0]):
        importlib.import_module(name)
before = set(sys.modules)
import mmvoxel.registry
required = {"mmcv", "mmengine", "numpy", "torch"}
new = {name.split(".")[0] for name in set(sys.modules) - before} - required
print([name for name in new if "site-packages" in repr(sys.modules[name])])
"""
    assert python("-c", code).endswith("[]\n")


def test_the_layers_build_by_their_scoped_names(models):
    voxelize = dict(type="mmvoxel.Voxelization", voxel_size=SIZE, point_cloud_range=RANGE)
    found = models.build({**voxelize, "max_num_points": 10})(cloud(OFF_CENTRE))
    means = models.build(dict(type="mmvoxel.MeanVoxelEncoder"))(found[0], found[2], found[1])
    assert torch.equal(means, cloud(OFF_CENTRE))
    backbone = dict(type="mmvoxel.SparseEncoder", in_channels=5)
    branch = models.build(dict(type="mmvoxel.LidarBranch", voxelize=voxelize, backbone=backbone))
    assert branch([cloud(OFF_CENTRE)]).shape == (1, 256, 75, 38)


def test_registering_twice_is_harmless_and_takes_no_bare_name(models):
    host = "mmcv1" if has_mmcv1() else "mmengine"
    importlib.reload(importlib.import_module(f"mmvoxel.train.registries.{host}"))
    assert models.get("mmvoxel.SparseEncoder") is mmvoxel.SparseEncoder
    assert "SparseEncoder" not in models.module_dict


@pytest.mark.needs("mmdet3d")
@pytest.mark.usefixtures("models")
@pytest.mark.slow
def test_the_branch_takes_the_hosts_encoders():
    grid = dict(voxel_size=[0.5, 0.5, 8], point_cloud_range=RANGE)
    branch = mmvoxel.LidarBranch(
        dict(max_num_points=5, **grid),
        dict(type="mmdet3d.PointPillarsScatter", in_channels=64, output_shape=[120, 60]),
        dict(type="mmdet3d.PillarFeatureNet", in_channels=5, **grid),
    )
    bev = branch.eval()([cloud(OFF_CENTRE, OFF_CENTRE)])
    assert bev.abs().sum(1).nonzero().tolist() == [[0, 100, 50]]


@pytest.mark.needs("mmdet3d")
@pytest.mark.usefixtures("models")
@pytest.mark.parametrize("backbone", ["PointPillarsScatter", "SparseEncoder"])
def test_the_hosts_zyx_encoders_are_refused_behind_an_xyz_voxelizer(backbone):
    grid = dict(voxel_size=[0.5, 0.5, 0.2], point_cloud_range=RANGE)
    voxelize = dict(max_num_points=5, coord_order="xyz", **grid)
    shape = dict(output_shape=[120, 60]) if backbone == "PointPillarsScatter" else {}
    with pytest.raises(ValueError, match=f"'xyz', but {backbone} reads cells as zyx"):
        mmvoxel.LidarBranch(voxelize, dict(type=f"mmdet3d.{backbone}", in_channels=5, **shape))
    pillars = dict(type="mmdet3d.PillarFeatureNet", in_channels=5, **grid)
    with pytest.raises(ValueError, match="'xyz', but PillarFeatureNet reads cells as zyx"):
        mmvoxel.LidarBranch(voxelize, dict(in_channels=64), pillars)


def test_the_sparse_layers_build_by_their_scoped_names(models):
    conv = dict(type="mmvoxel.SubMConv3d", in_channels=3, out_channels=4, kernel_size=3)
    assert type(models.build(conv)) is mmvoxel.sparse.SubMConv3d
    assert models.build(dict(type="mmvoxel.SparseMaxPool2d", kernel_size=2)).stride == [2, 2]


@pytest.mark.needs("mmcv")
def test_mmcv_builds_our_convolutions_and_no_scoped_name_that_we_lack(models):
    from mmcv.cnn import build_conv_layer

    conv = build_conv_layer(dict(type="mmvoxel.SparseConv3d", indice_key="a"), 3, 4, 3)
    assert type(conv) is mmvoxel.sparse.SparseConv3d
    with pytest.raises(KeyError, match=r"mmvoxel\.Conv3d|Cannot find"):
        build_conv_layer(dict(type="mmvoxel.Conv3d"), 3, 4, 3)


@pytest.mark.needs("mmcv1", "mmdet3d")
@pytest.mark.usefixtures("models")
def test_mmdet3d_builds_the_dataset(simulated_root):
    from mmdet3d.datasets import build_dataset

    where = dict(data_root=str(simulated_root), ann_file="val.jsonl")
    box = [-9, -9, -1, 9, 9, 3]
    assert len(build_dataset(dict(type="mmvoxel.MapDataset", point_cloud_range=box, **where))) == 3


def test_the_registry_holds_the_map_model_itself(models):
    assert models.get("mmvoxel.MapTRv2Lidar") is mmvoxel.MapTRv2Lidar


def test_a_stand_in_is_subclassed_as_its_real_class():
    stand_in = deferred(".ops.grid", "VoxelGrid")

    class Pillars(stand_in):
        def __init__(self):
            super().__init__([1, 1, 8], RANGE)

    assert type(Pillars()) is Pillars and Pillars.__bases__ == (mmvoxel.VoxelGrid,)
    assert isinstance(Pillars(), stand_in) and issubclass(Pillars, stand_in)
    assert type(stand_in(SIZE, RANGE)) is mmvoxel.VoxelGrid and not isinstance(1, stand_in)


@pytest.mark.needs("mmengine", "mmdet3d")
def test_the_preprocessor_is_importable_and_can_be_subclassed(models):
    class Mine(models.get("mmvoxel.VoxelDataPreprocessor")):
        pass

    assert type(Mine()) is Mine and issubclass(Mine, mmvoxel.VoxelDataPreprocessor)
