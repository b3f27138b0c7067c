"""empty_batches.py CONFIG...: trains and predicts on batches with empty samples, and checks them.

Run it under `mmvoxel run --cpu`. A config is one of mmdet3d's, of either generation, or a yaml of
OpenPCDet. Only its grid is made coarser, and its points and boxes are made up.
"""

import importlib
import sys
from pathlib import Path

import numpy as np
import torch

from mmvoxel.other_packages import has_mmcv1
from mmvoxel.settings import dicts_in, first_with

CELLS = 64
FEWER = dict(max_num=20, num_proposals=20, nms_pre=20, nms_post=8, num=8, num_keypoints=64)
CAR = [12, 2, -1.5, 3.9, 1.6, 1.5, 0.3, 0, 0]
TO_IMAGE = np.float32([[32, -32, 0, 0], [32, 0, -32, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
# A cloud is in range, has no point, or lies far outside.
BATCHES = [("in", "none"), ("none", "in"), ("in", "far", "none"), ("none",), ("far", "far")]


def cloud(kind, columns):
    points = np.random.RandomState(0).rand(0 if kind == "none" else 3000, columns)
    points[:, :3] = points[:, :3] * [20, 20, 2] + [5 + 900 * (kind == "far"), -10, -1.8]
    return np.float32(points)


def coarse_voxel(size, box):
    return [(box[3] - box[0]) / CELLS, (box[4] - box[1]) / CELLS, *size[2:]]


class Mmdet3d:
    def __init__(self, name):
        package = importlib.import_module("mmdet3d")
        path = name if Path(name).exists() else f"{package.__path__[0]}/.mim/configs/{name}"
        config = importlib.import_module("mmcv" if has_mmcv1() else "mmengine").Config.fromfile(
            path
        )
        box = first_with(config.model, "point_cloud_range", "voxel_size")["point_cloud_range"]
        for each in dicts_in([config.model]):
            if "voxel_size" in each:
                each["voxel_size"] = coarse_voxel(each["voxel_size"], box)
            for key in {"sparse_shape", "output_shape", "grid_size"} & set(each):
                each[key] = np.minimum(each[key], CELLS).tolist()
            each.update({k: x for k, x in FEWER.items() if k in each})
        self.has_camera = bool(config.model.get("img_backbone"))
        self.has_speed = "nus" in name
        self.columns = 4 if "kitti" in name else 5
        self.model = self.build(config)
        names = "pts_backbone", "backbone"
        self.backbone = next(getattr(self.model, x) for x in names if hasattr(self.model, x))
        self.is_exact = not hasattr(self.model, "roi_head")

    def parts(self, kinds, structures):
        """Each sample's points, image, boxes, labels and facts."""
        boxes = structures.LiDARInstance3DBoxes
        facts = dict(box_type_3d=boxes, lidar2img=TO_IMAGE, img_shape=(64, 64))
        for kind in kinds:
            car = torch.tensor([CAR[: 9 if self.has_speed else 7]])
            points, image = torch.from_numpy(cloud(kind, self.columns)), torch.ones(3, 64, 64)
            yield points, image, boxes(car, car.shape[1]), torch.zeros(1).long(), dict(facts)


class Mmdet3d1(Mmdet3d):
    def build(self, config):
        from mmengine.model import revert_sync_batchnorm
        from mmengine.registry import MODELS, init_default_scope

        init_default_scope("mmdet3d")
        return revert_sync_batchnorm(MODELS.build(config.model))

    def run(self, kinds, mode):
        from mmdet3d import structures
        from mmengine.structures import InstanceData

        points, images, *labels = zip(*self.parts(kinds, structures))
        samples = [
            structures.Det3DDataSample(
                gt_instances_3d=InstanceData(bboxes_3d=boxes, labels_3d=classes), metainfo=facts
            )
            for boxes, classes, facts in zip(*labels)
        ]
        inputs = {"points": list(points), **({"img": list(images)} if self.has_camera else {})}
        batch = {"inputs": inputs, "data_samples": samples}
        return self.model(**self.model.data_preprocessor(batch, mode == "loss"), mode=mode)

    def loss(self, kinds):
        return self.model.parse_losses(self.run(kinds, "loss"))[0]

    def scores(self, kinds):
        return [each.pred_instances_3d.scores_3d for each in self.run(kinds, "predict")]


class Mmdet3d0(Mmdet3d):
    def build(self, config):
        config.model.pop("pretrained", None)
        return importlib.import_module("mmdet3d.models").build_detector(config.model)

    def run(self, kinds, function, is_labelled):
        parts = self.parts(kinds, importlib.import_module("mmdet3d.core"))
        points, images, boxes, labels, facts = map(list, zip(*parts))
        more = dict(gt_bboxes_3d=boxes, gt_labels_3d=labels) if is_labelled else {}
        if self.has_camera:
            more["img"] = torch.stack(images)
        return function(points=points, img_metas=facts, **more)

    def loss(self, kinds):
        return self.model._parse_losses(self.run(kinds, self.model.forward_train, True))[0]

    def scores(self, kinds):
        found = self.run(kinds, self.model.simple_test, False)
        return [each.get("pts_bbox", each)["scores_3d"] for each in found]


class Pcdet:
    def __init__(self, name):
        from easydict import EasyDict
        from pcdet.config import cfg_from_yaml_file
        from pcdet.datasets import DatasetTemplate
        from pcdet.models import build_network

        self.config = config = cfg_from_yaml_file(f"cfgs/{name}", EasyDict())
        data = config.DATA_CONFIG
        data.DATA_AUGMENTOR = []
        for step in data.DATA_PROCESSOR:
            if "VOXEL_SIZE" in step:
                step.VOXEL_SIZE = coarse_voxel(step.VOXEL_SIZE, data.POINT_CLOUD_RANGE)
        smaller = dict(MAX_OBJ_PER_SAMPLE=20, NUM_PROPOSALS=20, NUM_KEYPOINTS=64, ROI_PER_IMAGE=8)
        smaller.update(NMS_POST_MAXSIZE=8, NMS_PRE_MAXSIZE=64)
        for each in dicts_in([config]):
            each.update({key: value for key, value in smaller.items() if key in each})
            if "SHUFFLE_ENABLED" in each:
                each["SHUFFLE_ENABLED"] = dict(train=False, test=False)
            if "NUM_POINTS" in each:
                each["NUM_POINTS"] = dict(train=4096, test=4096)
        self.sets = [DatasetTemplate(data, config.CLASS_NAMES, each) for each in (False, True)]
        self.model = build_network(config.MODEL, len(config.CLASS_NAMES), self.sets[1])
        self.backbone = self.model.backbone_2d if self.model.map_to_bev_module else None
        self.is_exact = self.backbone and not (self.model.roi_head or self.model.point_head)

    def run(self, kinds):
        from pcdet.models import load_data_to_gpu

        data, dataset = self.config.DATA_CONFIG, self.sets[self.model.training]
        car = CAR[: 9 if data.get("PRED_VELOCITY") else 7]
        frames = []
        for kind in kinds:
            np.random.seed(0)
            points = cloud(kind, len(data.POINT_FEATURE_ENCODING.src_feature_list))
            labels = dict(gt_boxes=np.float32([car]), gt_names=np.array(dataset.class_names[:1]))
            frames.append(dataset.prepare_data(dict(points=points, **labels)))
        batch = dataset.collate_batch(frames)
        load_data_to_gpu(batch)
        return self.model(batch)[0]

    def loss(self, kinds):
        return self.run(kinds)["loss"].mean()

    def scores(self, kinds):
        return [each["pred_scores"] for each in self.run(kinds)]


def assert_near(found, expected):
    torch.testing.assert_close(found.sort()[0], expected.sort()[0], rtol=1e-3, atol=1e-4)


@torch.no_grad()
def check_predictions(detector):
    maps = []

    def keep(module, inputs):
        maps.append(inputs[0]["spatial_features"] if isinstance(inputs[0], dict) else inputs[0])

    detector.model.eval()
    hook = detector.backbone and detector.backbone.register_forward_pre_hook(keep)
    (alone,), (nothing,) = detector.scores(["in"]), detector.scores(["none"])
    for kinds in BATCHES:
        scores = detector.scores(kinds)
        assert len(scores) == len(kinds)
        for sample, kind in enumerate(kinds):
            assert_near(scores[sample], alone if kind == "in" else nothing)
            if hook and kind == "in":
                assert maps[0].any()
                torch.testing.assert_close(maps[-1][sample], maps[0][0], rtol=1e-4, atol=1e-6)
            elif hook:
                assert not maps[-1][sample].any()
    if hook:
        hook.remove()


def check_training(detector):
    model, losses, reached = detector.model, {}, []
    model.train()
    for each in model.modules():
        if isinstance(each, (torch.nn.Dropout, torch.nn.MultiheadAttention)):
            each.eval()
    for kinds in [("in",), *BATCHES]:
        model.zero_grad(set_to_none=True)
        losses[kinds] = detector.loss(kinds)
        losses[kinds].backward()
        gradients = {k: x.grad for k, x in model.named_parameters() if x.grad is not None}
        assert all(x.isfinite().all() for x in [losses[kinds], *gradients.values()]), kinds
        reached.append(set(gradients))
    assert all(each.isfinite().all() for each in model.buffers())
    if detector.is_exact:
        assert all(each == reached[0] for each in reached)  # which DDP needs
        assert_near(losses["in", "none"], losses["none", "in"])  # the second needs no repair


def check(detector):
    check_training(detector)
    check_predictions(detector)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        family = Pcdet if name.endswith(".yaml") else Mmdet3d0 if has_mmcv1() else Mmdet3d1
        check(family(name))
        print("checked", name, flush=True)
