"""mmdet3d's detectors in onnxruntime, beside their own `test_step`. With -s, it prints figures."""

import json

import numpy as np
import pytest
import torch

import kitti_scene
import kitti_set
from mmvoxel import StaticBranch, ops
from mmvoxel.export.boxes import Boxes, compare_boxes, compare_maps, distances
from mmvoxel.ops.onnx_forms.suppression import overlaps_with_one
from mmvoxel.train.checkpoints import read_checkpoint
from mmvoxel.train.config import apply_flags, read_config
from onnx_files import assert_standard, ten_sweeps
from runtimes import in_each_runtime
from support import DATA
from training_runs import Command

pytestmark = pytest.mark.filterwarnings("ignore")
exports = pytest.mark.needs("mmdet3d", "onnxruntime", "data")
SMALL_SECOND = """
_base_ = ["mmdet3d::second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py"]
box = [0, -12.8, -3, 38.4, 12.8, 1]
norm_1d, norm_2d = (dict(type=kind, eps=1e-3, momentum=0.1) for kind in ("BN1d", "BN2d"))
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=box, voxel_size=[0.2, 0.2, 0.5])),
    middle_encoder=dict(
        sparse_shape=[9, 128, 192],
        encoder_channels=[[16], [16]],
        output_channels=16,
        norm_cfg=norm_1d,
    ),
    backbone=dict(in_channels=32, layer_nums=[2, 2], out_channels=[32, 32], norm_cfg=norm_2d),
    neck=dict(in_channels=[32, 32], out_channels=[16, 16], norm_cfg=norm_2d),
    bbox_head=dict(
        in_channels=32,
        feat_channels=32,
        anchor_generator=dict(ranges=[[0, -12.8, -1.7, 38.4, 12.8, -1.7]]),
    ),
)
pipeline = [
    dict(type="LoadPointsFromFile", coord_type="LIDAR", load_dim=4, use_dim=4),
    dict(type="LoadAnnotations3D"),
    dict(type="Pack3DDetInputs", keys=["points", "gt_bboxes_3d", "gt_labels_3d"]),
]
train_dataloader = dict(
    batch_size=1,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(times=120, dataset=dict(pipeline=pipeline)),
)
train_cfg = dict(max_epochs=1)
val_cfg = val_dataloader = val_evaluator = None
param_scheduler = [dict(type="OneCycleLR", eta_max=0.01, total_steps=120, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=1))
"""
PILLARS = "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py"
SHALLOW = dict(pts_backbone=dict(layer_nums=[0, 0, 0]))
TWO_TASKS = dict(pts_bbox_head=dict(tasks=[dict(class_names=["a"]), dict(class_names=["b", "c"])]))
UNTRAINED = {
    "pillars on three levels, upright NMS": (
        "pointpillars/pointpillars_hv_fpn_sbn-all_8xb4-2x_nus-3d.py",
        dict(
            SHALLOW,
            data_preprocessor=dict(voxel_layer=dict(max_num_points=4)),
            pts_neck=dict(out_channels=16),
            pts_bbox_head=dict(in_channels=16, feat_channels=16),
            test_cfg=dict(pts=dict(use_rotate_nms=False, max_num=200, nms_pre=4096)),
        ),
    ),
    "centres of pillars": (
        "centerpoint/centerpoint_pillar02_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
        dict(SHALLOW, **TWO_TASKS, test_cfg=dict(pts=dict(pre_max_size=90, post_max_size=60))),
    ),
    "centres of voxels, circle NMS, split": (
        "centerpoint/centerpoint_voxel01_second_secfpn_head-circlenms_8xb4-cyclic-20e_nus-3d.py",
        dict(TWO_TASKS, pts_backbone=dict(layer_nums=[0, 0])),
    ),
}


def _build(config):
    from mmengine.model import revert_sync_batchnorm
    from mmengine.registry import MODELS, init_default_scope

    task = apply_flags(read_config(config))
    init_default_scope("mmdet3d")
    torch.manual_seed(0)
    return revert_sync_batchnorm(MODELS.build(task.model))


@torch.no_grad()
def _predict(detector, points):
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes

    sample = Det3DDataSample(metainfo=dict(box_type_3d=LiDARInstance3DBoxes))
    batch = {"inputs": {"points": [torch.from_numpy(points)]}, "data_samples": [sample]}
    found = detector.test_step(batch)[0].pred_instances_3d
    return Boxes(*(x.numpy() for x in (found.bboxes_3d.tensor, found.scores_3d, found.labels_3d)))


def _make_responsive(detector, points):
    """Untrained weights give every cell one score, or many a score of 1, and so boxes that tie."""

    def spread(module, inputs, logits):
        if module.training and logits.max() > 6:
            module.weight.data *= 10 / (logits.max() + 4)

    for name, module in detector.named_modules():
        module.momentum = 1.0
        if name.endswith(("conv_cls", "heatmap.1")):
            module.bias.data.fill_(-4)
            module.register_forward_hook(spread)
        if name.endswith(("conv_reg", "dim.1")):
            module.weight.data *= 0.1
    _predict(detector.train(), points)
    return detector.eval()


def _check(file, detector, clouds):
    """Returns the boxes in each cloud."""
    import onnx

    is_split = file.with_suffix(".branch").exists()
    assert_standard(file, is_split)
    assert [each.name for each in onnx.load(file).graph.output] == ["boxes", "scores", "labels"]
    expected = [_predict(detector, points) for points in clouds]
    spoiled = np.vstack([clouds[0][::50], clouds[0]])
    spoiled[: -len(clouds[0]), 3] = np.nan
    frames = [{"points": points} for points in [*clouds, spoiled, spoiled[:0]]]
    if is_split:
        branch = StaticBranch.load(file.with_suffix(".branch"))
        frames = [{"bev": branch([torch.from_numpy(x["points"])])[0].numpy()} for x in frames]
    for runtime, outputs in in_each_runtime(file, frames):
        results = []
        for found in (Boxes(*each) for each in outputs):
            count = (found.labels >= 0).sum()
            assert not found.boxes[count:].any() and (np.diff(found.scores) <= 0).all(), runtime
            assert is_split or count == len(found.labels), runtime
            results.append(Boxes(*(each[:count] for each in found)))
        assert len(results.pop().boxes) == 0
        for wanted, found in zip([*expected, expected[0]], results):
            apart = distances(wanted, found).max(initial=0)
            print(runtime, len(found.boxes), "boxes differ by", apart)
            assert len(wanted.boxes) == len(found.boxes) and apart < 0.01, runtime
    return results[: len(clouds)]


@pytest.mark.slow
@exports
def test_a_trained_second_finds_the_labelled_cars_whole_and_split(tmp_path, monkeypatch):
    import onnx

    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    root, config = kitti_set.build_labelled(tmp_path / "kitti"), tmp_path / "second.py"
    config.write_text(SMALL_SECOND)
    Command("train", config, "--data-root", root, "--work-dir", tmp_path, "--seed", 0).wait()
    detector, weights = _build(config).eval(), tmp_path / "epoch_1.pth"
    detector.load_state_dict(read_checkpoint(weights).weights)
    other = np.fromfile(DATA / "kitti/000000.bin", "f4").reshape(-1, 4)
    for name, flags in (("whole", []), ("split", ["--split"])):
        file = tmp_path / f"{name}.onnx"
        Command("export", config, weights, "--out", file, *flags).wait()
        found, _ = _check(file, detector, [kitti_scene.cloud(), other])
        overlaps = kitti_scene.overlaps_of_cars(found.boxes[:6])
        print("3D IoU of each car:", overlaps.round(2), "scores:", found.scores[:8].round(2))
        assert overlaps.min() > 0.7
        facts = {each.key: json.loads(each.value) for each in onnx.load(file).metadata_props}
        assert facts["classes"] == ["Car"] and facts["loading"][0]["use_dim"] == 4


@pytest.mark.slow
@exports
@pytest.mark.parametrize("name", UNTRAINED)
def test_each_kind_gives_the_detectors_boxes(name, tmp_path):
    config = tmp_path / "a.py"
    config.write_text('_base_ = ["mmdet3d::{}"]\nmodel = {}'.format(*UNTRAINED[name]))
    sweeps = np.ascontiguousarray(ten_sweeps()[:, : 5 if "centres" in name else 4])
    detector = _make_responsive(_build(config), sweeps[1:])
    torch.save(detector.state_dict(), tmp_path / "a.pth")
    flags = "--out", tmp_path / "a.onnx", *["--split"] * ("split" in name)
    Command("export", config, tmp_path / "a.pth", *flags).wait(seconds=900)
    (found,) = _check(tmp_path / "a.onnx", detector, [sweeps])
    assert (b'"z", "time_lag"]' in (tmp_path / "a.onnx").read_bytes()) == ("levels" in name)
    assert len(found.boxes) > 10 and len(set(found.labels)) > 1


@pytest.mark.needs("mmdet3d", "onnxruntime")
@pytest.mark.parametrize(
    "config, flags, cause",
    [
        ("pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class.py", [], "PointVoxelRCNN cannot be exported"),
        ("ssn/ssn_hv_secfpn_sbn-all_16xb2-2x_nus-3d.py", [], "the bbox_head ShapeAwareHead"),
        (UNTRAINED["centres of pillars"][0].replace("_8x", "_head-dcn_8x"), [], "DCNSeparateHead"),
        (PILLARS, ["--cameras", 2], "a model that has cameras"),
    ],
)
def test_other_detectors_are_refused_by_name(command, config, flags, cause):
    status, said = command("export", f"mmdet3d::{config}", "absent.pth", *flags)
    assert status == 1 and cause in said


@pytest.mark.needs("mmdet3d", "onnxruntime")
def test_exporting_mmcvs_voxel_layer_by_hand_names_the_command():
    layer = _build(f"mmdet3d::{PILLARS}").data_preprocessor.voxel_layer.eval()
    with pytest.raises(Exception, match="use `mmvoxel export` for a detector"):
        torch.onnx.export(layer, (torch.rand(9, 4),))


@pytest.mark.needs("mmdet3d", "onnxruntime")
def test_the_best_rows_come_in_turns_and_the_angle_is_atan2():
    from mmvoxel.detection import box_decoding

    scores = torch.randperm(20_000) / 20_000
    for count in (1, 3839, 3840, 4096, 9000, 20_000):
        assert torch.equal(box_decoding._best_rows(scores, count), scores.topk(count).indices)
    pairs = torch.cat([torch.cartesian_prod(*[torch.arange(-2.0, 3)] * 2), torch.randn(999, 2)])
    assert (box_decoding._angle(*pairs.T) - torch.atan2(*pairs.T)).abs().max() < 1e-6


@pytest.mark.any_stack
def test_the_loops_overlaps_are_the_ops():
    boxes = torch.rand(300, 5) * torch.tensor([6, 6, 4, 4, 7]) + 0.1
    boxes[:100] = (boxes[:100] * torch.tensor([1, 1, 1, 1, 0])).ceil()  # which share sides
    overlaps = overlaps_with_one(boxes)
    found = torch.stack([overlaps(row[None]) for row in torch.arange(300)])
    assert (found - ops.box_iou_rotated(boxes, boxes)).abs().max() < 1e-4 < found.mean()


@pytest.mark.any_stack
def test_a_box_may_differ_only_if_it_hangs_on_a_tie():
    places = np.arange(4.0)[:, None] * np.ones(7)

    def boxes(*rows):
        return Boxes(places[list(rows)], np.full(len(rows), 0.5), np.zeros(len(rows), int))

    def holds(found, chances):
        def decode(maps):
            return boxes(0, 1 + int(maps[0].sigmoid().argmax()))

        return compare_boxes(found, [torch.tensor(chances)], [True], decode).holds

    tie, clear = [0.5, 0.5], [0.6, 0.5]
    assert holds(boxes(1, 0), clear) and holds(boxes(0, 2), tie) and holds(boxes(0, 2), [30.0, 20])
    assert not any(holds(boxes(*rows), clear) for rows in [(0, 2), (0,), (0, 1, 2), (), (0, 1, 1)])
    assert not holds(boxes(0), tie) and not holds(
        boxes(0, 1)._replace(scores=np.array([0.5, 0.5001])), clear
    )
    assert not holds(boxes(1, 2), tie) and not holds(boxes(0, 1)._replace(labels=np.ones(2)), tie)
    maps = [torch.ones(3)]
    assert [compare_maps([np.full(3, x)], maps).holds for x in (1, 1.01, np.nan)] == [1, 0, 0]
