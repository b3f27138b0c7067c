"""Takes a loss step and predicts with a config of mmdet3d 1.4, on a real sweep with one box."""

import numpy as np
import torch

import mmvoxel
from mmvoxel.hosts.config import read_config
from mmvoxel.settings import first_with, pipeline_step
from support import DATA

IMAGE_SIZE = (96, 320)


def _points(config):
    """With as many columns as the config's pipeline keeps."""
    loading, merging = (
        pipeline_step(config.train_dataloader, x) for x in ("PointsFromFile", "Sweeps")
    )
    columns = (merging or loading).get("use_dim", 4)
    points = torch.from_numpy(mmvoxel.read_points(DATA / "kitti/000008.bin"))[::3]
    columns = columns if isinstance(columns, int) else len(columns)
    return torch.nn.functional.pad(points, (0, columns - 4))


def _batch(config):
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes, PointData
    from mmengine.structures import InstanceData

    points = _points(config)
    has_speed = "NuScenes" in str(first_with(config.train_dataloader, "ann_file")["type"])
    box = [10, 2, -1.7, 3.9, 1.6, 1.5, 0.1] + [1, 0] * has_speed
    boxes = LiDARInstance3DBoxes(np.float32([box]), box_dim=len(box))
    camera = np.float32([[160, -180, 0, 0], [48, 0, -180, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    sample = Det3DDataSample(
        gt_instances_3d=InstanceData(bboxes_3d=boxes, labels_3d=torch.tensor([0])),
        gt_instances=InstanceData(),
        gt_pts_seg=PointData(pts_semantic_mask=(points[:, 2] > -1).long()),
        metainfo=dict(box_type_3d=LiDARInstance3DBoxes, lidar2img=camera, img_shape=IMAGE_SIZE),
    )
    inputs = {"points": [points]}
    if config.model.get("img_backbone"):
        inputs["img"] = [torch.rand(3, *IMAGE_SIZE) * 255]
    return {"inputs": inputs, "data_samples": [sample]}


def step_and_predict(name, **overrides):
    """Returns how many boxes or point labels were predicted. The ops must be replaced first."""
    from mmdet3d.registry import MODELS
    from mmdet3d.utils import register_all_modules
    from mmengine.optim import OptimWrapper

    from mmvoxel.hosts.config import import_custom_modules

    config = read_config(name)
    config.merge_from_dict(overrides)
    register_all_modules()
    import_custom_modules(config)
    torch.manual_seed(0)
    model = MODELS.build(config.model)
    first = next(each for each in model.parameters() if each.dim() > 1 and each.requires_grad)
    before = first.detach().clone()
    optimizer = OptimWrapper(torch.optim.Adam(model.parameters(), 1e-5))
    assert 0 < float(model.train_step(_batch(config), optimizer)["loss"]) < np.inf
    assert all(each.isfinite().all() for each in model.parameters())
    assert not torch.equal(first, before)
    with torch.no_grad():
        (found,) = model.eval().test_step(_batch(config))
    if "pred_pts_seg" in found:
        return len(found.pred_pts_seg.pts_semantic_mask)
    assert found.pred_instances_3d.scores_3d.isfinite().all()
    return len(found.pred_instances_3d)
