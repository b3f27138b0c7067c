import copy
import importlib
import runpy
import sys
import types

import pytest
import torch

from support import MAPTR_LIDAR_ENCODER, OFF_CENTRE, ROOT, cloud

pytestmark = pytest.mark.needs("mmcv1")
CONFIG = runpy.run_path(str(ROOT / "configs/maptr/maptrv2_nusc_r50_24ep_fusion.py"))
OVERLAY = CONFIG["model"]
DETECTOR = "projects.mmdet3d_plugin.maptr.detectors.maptrv2"


class MapTRv2(torch.nn.Module):
    def __init__(self, modality, lidar_encoder):
        super().__init__()
        self.fp16_enabled = False
        self.pts_bbox_head = types.SimpleNamespace(pc_range=[-15, -30, -10, 15, 30, 10])


@pytest.fixture
def build():
    importlib.import_module("mmvoxel.registry")
    models = importlib.import_module("mmcv.cnn").MODELS
    yield lambda encoder: models.build(dict(type=OVERLAY["type"], lidar_encoder=encoder))
    sys.modules.pop("mmvoxel.maps.maptr_fusion", None)


@pytest.mark.parametrize("encoder", [OVERLAY["lidar_encoder"], MAPTR_LIDAR_ENCODER])
def test_the_map_is_x_by_y_under_maptrs_keys(build, monkeypatch, encoder):
    monkeypatch.setitem(sys.modules, DETECTOR, types.SimpleNamespace(MapTRv2=MapTRv2))
    model = build(encoder).eval()
    with pytest.warns(UserWarning, match="Sample 1 of 2 has no point in range"):
        bev = model.extract_lidar_feat([cloud(OFF_CENTRE), cloud()])
    assert bev.shape == (2, 256, 38, 75)
    # Cell 250, 500 is at 31.25, 62.5 after three halvings.
    assert bev.abs().sum(1).nonzero().tolist() == [[0, x, y] for x in (31, 32) for y in (62, 63)]
    weights = model.state_dict()
    assert all(key.startswith("lidar_modal_extractor.backbone.") for key in weights)
    assert weights["lidar_modal_extractor.backbone.conv_out.0.weight"].shape[:3] == (1, 1, 3)


def test_a_lidar_range_unlike_the_heads_is_refused(build, monkeypatch):
    monkeypatch.setitem(sys.modules, DETECTOR, types.SimpleNamespace(MapTRv2=MapTRv2))
    encoder = copy.deepcopy(OVERLAY["lidar_encoder"])
    encoder["voxelize"]["point_cloud_range"] = [-30, -15, -5, 30, 15, 3]
    with pytest.raises(ValueError, match="differs in x or y from the head's"):
        build(encoder)


@pytest.mark.parametrize("fp16", [False, True])
def test_a_cloud_in_utm_reaches_the_warning_as_it_lay(build, monkeypatch, fp16):
    monkeypatch.setitem(sys.modules, DETECTOR, types.SimpleNamespace(MapTRv2=MapTRv2))
    assert not [
        x for x in CONFIG["train_pipeline"] + CONFIG["test_pipeline"] if "Range" in x["type"]
    ]
    model = build(OVERLAY["lidar_encoder"]).eval()
    model.fp16_enabled = fp16
    with pytest.warns(UserWarning, match="1 point came in, lying in x 500000 to 500000"):
        model.extract_lidar_feat([cloud((500_000, 4_000_000, 0))])


def test_outside_a_checkout_it_says_where_to_run(build):
    with pytest.raises(ImportError, match="Run from a checkout of MapTR"):
        build(MAPTR_LIDAR_ENCODER)
