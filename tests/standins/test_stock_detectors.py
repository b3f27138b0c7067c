"""mmdet3d's own configs and detectors, of either generation."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch

import mmvoxel
from mmvoxel.other_packages import has_mmcv1
from mmvoxel.train.config import read_config
from support import DATA, ROOT, assert_same

pytestmark = pytest.mark.needs("mmdet3d", "data")
STOCK = {
    "pointpillars": (
        "pointpillars/hv_pointpillars_secfpn_6x8_160e_kitti-3d-3class.py",
        "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
    ),
    "dynamic": (
        "dynamic_voxelization/dv_pointpillars_secfpn_6x8_160e_kitti-3d-car.py",
        "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py",
    ),
}


def stock(name):
    folder = Path(importlib.import_module("mmdet3d").__path__[0], ".mim/configs")
    return folder / STOCK[name][not has_mmcv1()]


def example(name):
    return ROOT / f"configs/{'mmcv1' if has_mmcv1() else 'mmengine'}/detectors/{name}.py"


def build(path):
    importlib.import_module("mmvoxel.registry")
    config = read_config(str(path))
    torch.manual_seed(0)
    if has_mmcv1():
        return importlib.import_module("mmdet3d.models").build_model(config.model)
    importlib.import_module("mmdet3d.utils").register_all_modules()
    return importlib.import_module("mmdet3d.registry").MODELS.build(config.model)


def sweep(name="kitti/000000.bin"):
    return torch.from_numpy(mmvoxel.read_points(DATA / name))


@torch.no_grad()
def features(model, points):
    model.eval()
    if has_mmcv1():
        return (
            model.extract_feat([points], None)
            if not hasattr(model, "pts_neck")
            else (model.extract_pts_feat([points], None, None))
        )
    inputs = model.data_preprocessor({"inputs": {"points": [points]}})["inputs"]
    if hasattr(model, "pts_neck"):
        return model.extract_pts_feat(inputs["voxels"])
    return model.extract_feat(inputs)


def loss(model, points):
    module = importlib.import_module("mmdet3d.core" if has_mmcv1() else "mmdet3d.structures")
    boxes = module.LiDARInstance3DBoxes(np.float32([[10, 2, -1.7, 3.9, 1.6, 1.5, 0]]))
    labels = torch.tensor([model.bbox_head.num_classes - 1])
    if has_mmcv1():
        losses = model.forward_train([points], [{}], [boxes], [labels])
    else:
        truth = importlib.import_module("mmengine.structures").InstanceData
        sample = module.Det3DDataSample(gt_instances_3d=truth(bboxes_3d=boxes, labels_3d=labels))
        batch = {"inputs": {"points": [points]}, "data_samples": [sample]}
        losses = model(**model.data_preprocessor(batch, True), mode="loss")
    return sum(map(sum, losses.values()))


@pytest.mark.needs("mmcv._ext")
def test_pointpillars_gives_identical_features():
    model = build(stock("pointpillars"))
    before = features(model, sweep())
    with mmvoxel.replace_ops("mmcv"):
        assert_same(features(model, sweep()), before)
        assert_same(features(build(example("pointpillars")), sweep()), before)


@pytest.mark.parametrize("config, name", [(stock, "dynamic"), (example, "second")])
@pytest.mark.slow
def test_a_training_step_on_the_cpu(config, name):
    model, points = build(config(name)), sweep("kitti/000008.bin")
    part = model.voxel_encoder if name == "dynamic" else model.middle_encoder
    first = next(each for each in part.parameters() if each.dim() > 1)
    before = first.detach().clone()
    with mmvoxel.replace_ops("mmcv"):
        loss(model, points).backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    assert first.isfinite().all() and not torch.equal(first, before)


def test_centerpoint_runs_on_the_cpu():
    model = build(example("centerpoint"))
    with mmvoxel.replace_ops("mmcv"):
        (bev,) = features(model, sweep("nuscenes/one_sweep.pcd.bin"))
    assert isinstance(model.pts_middle_encoder, mmvoxel.SparseEncoder)
    assert bev.shape == (1, 512, 128, 128) and bev.std() > 0


@pytest.mark.needs("mmengine")
@pytest.mark.parametrize("kind, cap", [("hard", 5), ("dynamic", -1)])
def test_the_preprocessor_gives_the_stock_ones_batch(kind, cap):
    from mmdet3d.models import Det3DDataPreprocessor

    from mmvoxel.detection.preprocessor import VoxelDataPreprocessor

    layer = dict(voxel_size=[0.2, 0.3, 1], point_cloud_range=[0, -30, -3, 60, 30, 1])
    options = dict(voxel=True, voxel_type=kind, voxel_layer={**layer, "max_num_points": cap})
    clouds = [sweep(), sweep("kitti/000008.bin")]
    ours, theirs = (
        each(**options).voxelize(clouds, None)
        for each in (VoxelDataPreprocessor, Det3DDataPreprocessor)
    )
    assert_same([ours[key] for key in theirs], list(theirs.values()))
    layers = [
        each(**options).voxel_layer for each in (VoxelDataPreprocessor, Det3DDataPreprocessor)
    ]
    assert layers[0].grid_shape == layers[1].grid_shape == [300, 200, 4]


@pytest.mark.needs("mmengine")
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        dict(voxel_type="cylindrical"),
        dict(voxel_type="minkunet"),
        dict(voxel_type="minkunet", batch_first=False, max_voxels=999),
    ],
)
def test_the_segmentation_voxel_types_give_the_stock_result_on_a_cpu(
    monkeypatch, options, training
):
    from mmdet3d.models import Det3DDataPreprocessor
    from mmdet3d.structures import Det3DDataSample, PointData

    from mmvoxel.detection.preprocessor import VoxelDataPreprocessor

    layer = dict(
        voxel_size=[0.5, 0.1, 1], point_cloud_range=[0, -3.2, -4, 50, 3.2, 2], max_num_points=-1
    )
    clouds = [sweep()[::9], sweep("kitti/000008.bin")]

    def voxelize(cls):
        np.random.seed(0)
        labels = [PointData(pts_semantic_mask=torch.arange(len(each)) % 5) for each in clouds]
        samples = [Det3DDataSample(gt_pts_seg=each) for each in labels]
        batch = (
            cls(voxel=True, voxel_layer=layer, **options).train(training).voxelize(clouds, samples)
        )
        masks = [each.voxel_semantic_mask for each in labels if "voxel_semantic_mask" in each]
        return [*batch.values(), *(each.point2voxel_map for each in samples), *masks]

    ours = voxelize(VoxelDataPreprocessor)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
    with mmvoxel.replace_ops("mmcv"):
        assert_same(ours, voxelize(Det3DDataPreprocessor))
