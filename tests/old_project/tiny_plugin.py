"""A dataset and a detector, written as the projects of mmcv 1.x write theirs."""

from collections.abc import Iterable
from tkinter.messagebox import NO  # noqa: F401

import gpu_branches as branches
import numpy as np
import torch
from detectron2.structures import Instances  # noqa: F401
from mmcv.ops import MultiScaleDeformableAttention
from mmcv.parallel import DataContainer
from mmcv.runner import auto_fp16, force_fp32
from mmdet.core import multiclass_nms
from mmdet.datasets import DATASETS
from mmdet.models import DETECTORS, BaseDetector, build_loss
from shapely.geometry import MultiPoint
from torch import nn


@DATASETS.register_module()
class TinyDataset:
    def __init__(self, test_mode=False):
        self.test_mode, self.flag = test_mode, np.zeros(2, np.uint8)
        self.class_names = {"car": 50, "cone": 30}.keys()
        assert isinstance(self.class_names, Iterable)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        random = np.random.RandomState(index)
        spots = [point.coords[0] for point in MultiPoint(random.rand(16, 2))]
        return dict(
            img=DataContainer(torch.tensor(random.randn(3, 4, 4) + index).float(), stack=True),
            spots=DataContainer(torch.tensor(spots).float()),
            labels=random.randint(0, 3, 16).astype(np.long),
            img_metas=DataContainer(dict(pose=torch.eye(4)), cpu_only=True),
        )

    def evaluate(self, results, logger=None):
        return dict(samples=len(results), score=float(sum(results)))


@DETECTORS.register_module()
class TinyDetector(BaseDetector):
    extract_feat = simple_test = aug_test = None

    def __init__(self, train_cfg=None, test_cfg=None):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 8, 1, bias=False), nn.SyncBatchNorm(8))
        self.attention = MultiScaleDeformableAttention(8, 2, 1, 2, dropout=0, batch_first=True)
        self.classifier = nn.Linear(8, 3)
        self.focal_loss = build_loss(dict(type="FocalLoss", use_sigmoid=True))

    @auto_fp16(apply_to=("img",))
    def encode(self, img):
        assert img.is_cuda
        features = self.backbone(img)
        print(f"features in {features.dtype} on {features.device.type}")
        return features.flatten(2).transpose(1, 2)

    @force_fp32(apply_to=("features",))
    def classify(self, features, spots, pose):
        spots = torch.stack(spots) @ branches.send(pose, features)[:2, :2]
        features = branches.replayably(branches.attend, features) + branches.sample(features, spots)
        features = branches.mark_quadrants(branches.centred(features), spots)
        features = self.attention(
            features,
            reference_points=spots[:, :, None],
            spatial_shapes=torch.tensor([[4, 4]], device="cuda"),
            level_start_index=torch.zeros(1, dtype=torch.long).cuda(),
        )
        return self.classifier(features).flatten(0, 1)

    def forward(self, img, spots, labels, img_metas, return_loss=True, rescale=False):
        assert img.shape[1:] == (3, 4, 4) and spots[0].shape == (16, 2)
        assert img_metas[0]["pose"].device.type == "cpu"
        logits = self.classify(self.encode(img), spots, img_metas[0]["pose"])
        if return_loss:
            return dict(loss_cls=self.focal_loss(logits, labels.flatten()))
        boxes = torch.cat([spots[0], spots[0] + 0.5], 1)
        found, _ = multiclass_nms(boxes, logits.sigmoid(), 0, dict(type="nms", iou_threshold=0.5))
        return [found[:, 4].sum().item()]
