"""Takes a loss step and predicts with a config of mmdet3d 1.4, on KITTI's frame 000008.

Indoor models see that frame shrunk, and cameras see noise. No weights are downloaded.
"""

import numpy as np
import torch

import kitti_scene as scene
from mmvoxel.settings import dicts_in
from mmvoxel.train.config import import_custom_modules, read_config

HEIGHT, WIDTH = 128, 320


class Scene:
    """The frame in the form that a config's data loader would give."""

    def __init__(self, config, loader):
        self.model, self.settings = config.model, list(dicts_in([loader]))
        self.is_segmented = "decode_head" in config.model
        self.is_indoors = self.has("ScanNet", "SUNRGBD", "S3DIS")
        # To a room, or to the few blocks that a segmentor slides over.
        self.scale = (0.02 if self.is_segmented else 0.2) if self.is_indoors else 1
        self.views = 6 * self.has("MultiViewImage")

    def steps(self, *names):
        return [x for x in self.settings if any(name in str(x.get("type")) for name in names)]

    def has(self, *names):
        return bool(self.steps(*names))

    def points(self):
        loading = self.steps("PointsFromFile", "MultiSweeps")[-1]
        sampling = [{}, *self.steps("PointSample")][-1]
        columns = loading.get("use_dim", 4)
        columns = columns if isinstance(columns, int) else len(columns)
        columns += loading.get("shift_height", 0) + 3 * sampling.get("use_normalized_coord", 0)
        points = torch.from_numpy(scene.cloud(columns, sampling.get("num_points", 6000)))
        points[:, :3] *= self.scale
        return points

    def boxes(self):
        from mmdet3d import structures

        cars = scene.cars()
        cars[:, :6] *= self.scale
        if self.is_indoors:
            has_yaw = self.has("SUNRGBD")
            return structures.DepthInstance3DBoxes(cars[:, : 6 + has_yaw], 6 + has_yaw, has_yaw)
        cars = np.pad(cars, [(0, 0), (0, 2 * self.has("NuScenes"))])  # for the speed
        boxes = structures.LiDARInstance3DBoxes(cars, cars.shape[1])
        return boxes.convert_to(structures.Box3DMode.CAM) if "Mono" in self.model.type else boxes

    def camera(self):
        intrinsics, mounting = scene.intrinsics(HEIGHT, WIDTH), scene.LIDAR_TO_CAMERA
        each = dict(
            cam2img=intrinsics,
            ori_cam2img=intrinsics,
            lidar2cam=mounting,
            lidar2img=intrinsics @ mounting,
            depth2img=(intrinsics @ mounting)[:3, :3],
            img_shape=(HEIGHT, WIDTH),
            scale_factor=np.ones(2, np.float32),
        )
        return dict(
            {name: [value] * self.views or value for name, value in each.items()},
            ori_shape=(HEIGHT, WIDTH),
            num_views=self.views,
            num_ref_frames=0,
            trans_mat=np.diag(np.float32([0.25, 0.25, 1])),  # SMOKE's, to its heat map
            affine_aug=False,
        )

    def labels_in_image(self):
        from mmdet.structures.mask import BitmapMasks
        from mmengine.structures import InstanceData

        boxes = scene.image_boxes(HEIGHT, WIDTH)
        masks = np.zeros((len(boxes), HEIGHT, WIDTH), np.uint8)
        for mask, (left, top, right, bottom) in zip(masks, boxes.astype(int)):
            mask[top:bottom, left:right] = 1
        masks, labels = BitmapMasks(masks, HEIGHT, WIDTH), torch.zeros(len(boxes)).long()
        return InstanceData(bboxes=torch.from_numpy(boxes), labels=labels, masks=masks)

    def labels_in_space(self):
        from mmengine.structures import InstanceData

        cars = scene.cars()
        labels = InstanceData(bboxes_3d=self.boxes(), labels_3d=torch.zeros(len(cars)).long())
        seen = scene.in_image(cars[:, :3] + cars[:, 3:6] * [0, 0, 0.5], HEIGHT, WIDTH)
        labels.centers_2d, labels.depths = (torch.tensor(each).float() for each in seen)
        if self.has("NuScenes"):
            labels.attr_labels = labels.labels_3d
        return labels

    def labels_of_points(self, points):
        from mmdet3d.structures import PointData

        boxes = self.boxes()
        is_near = torch.cdist(points[:, :3], boxes.gravity_center) < boxes.dims[:, 0] / 2
        classes = (each.get("num_classes") for each in dicts_in([self.model]))
        background = 2 if self.is_segmented else next(filter(None, classes), 1)
        return PointData(
            pts_semantic_mask=torch.where(is_near.any(1), int(self.is_segmented), background),
            pts_instance_mask=(is_near.int().argmax(1) + 1) * is_near.any(1),
        )

    def batch(self):
        from mmdet.structures import DetDataSample
        from mmdet3d.structures import Det3DDataSample

        images = [torch.rand(*[self.views][: self.views], 3, HEIGHT, WIDTH) * 255]
        labels = dict(gt_instances=self.labels_in_image(), metainfo=self.camera())
        if self.has("CocoDataset"):
            return {"inputs": images, "data_samples": [DetDataSample(**labels)]}
        sample = Det3DDataSample(gt_instances_3d=self.labels_in_space(), **labels)
        sample.set_metainfo(dict(box_type_3d=type(self.boxes())))
        inputs = {"img": images} if self.views or self.has("LoadImage") else {}
        if self.has("PointsFromFile"):
            inputs["points"] = [self.points()]
            sample.gt_pts_seg = self.labels_of_points(*inputs["points"])
        return {"inputs": inputs, "data_samples": [sample]}


def _update_nuimages(config):
    """Its configs are still written for mmdet 2, and build with no mmdet that mmdet3d takes."""
    del config.model["pretrained"]
    config.model.data_preprocessor = dict(type="DetDataPreprocessor", mean=[128] * 3, std=[64] * 3)
    config.train_dataloader = config.test_dataloader = config.data.train
    config.default_scope = "mmdet"


def step_and_predict(name, **overrides):
    """Returns how many boxes or point labels were predicted. The ops must be replaced first."""
    from mmengine.model import revert_sync_batchnorm
    from mmengine.optim import OptimWrapper
    from mmengine.registry import MODELS, init_default_scope

    config = read_config(name if name.startswith(("projects/", "/")) else f"mmdet3d::{name}")
    config.merge_from_dict(overrides)
    if name.startswith("nuimages/"):
        _update_nuimages(config)
    import_custom_modules(config)
    init_default_scope(config.default_scope)
    torch.manual_seed(0)
    np.random.seed(0)
    model = revert_sync_batchnorm(MODELS.build(config.model))
    first = next(each for each in model.parameters() if each.dim() > 1 and each.requires_grad)
    before = first.detach().clone()
    optimizer = OptimWrapper(torch.optim.Adam(model.parameters(), 1e-5))
    loss = model.train_step(Scene(config, config.train_dataloader).batch(), optimizer)["loss"]
    assert 0 < float(loss) < np.inf and not torch.equal(first, before)
    assert all(each.isfinite().all() for each in model.parameters())
    model.eval()  # ImVoteNet's returns nothing
    with torch.no_grad():
        (found,) = model.test_step(Scene(config, config.test_dataloader).batch())
    if "pred_pts_seg" in found:
        return len(found.pred_pts_seg.pts_semantic_mask)
    in_space = "pred_instances_3d" in found
    scores = found.pred_instances_3d.scores_3d if in_space else found.pred_instances.scores
    assert scores.isfinite().all()
    return len(scores)
