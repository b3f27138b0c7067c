import importlib
import runpy
import sys
import types

import pytest
import torch

from support import MAPTR_LIDAR_ENCODER, OFF_CENTRE, ROOT, cloud

pytestmark = pytest.mark.needs("mmcv1")
OVERLAY = runpy.run_path(str(ROOT / "configs/maptr/maptrv2_nusc_r50_24ep_fusion.py"))["model"]
DETECTOR = "projects.mmdet3d_plugin.maptr.detectors.maptrv2"


class MapTRv2(torch.nn.Module):
    def __init__(self, modality, lidar_encoder):
        super().__init__()
        self.fp16_enabled = False


@pytest.fixture
def build():
    importlib.import_module("mmvoxel.registry")
    models = importlib.import_module("mmcv.cnn").MODELS
    yield lambda encoder: models.build(dict(type=OVERLAY["type"], lidar_encoder=encoder))
    sys.modules.pop("mmvoxel.hosts.maptr.fusion", None)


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


def test_outside_a_checkout_it_says_where_to_run(build):
    with pytest.raises(ImportError, match="Run from a checkout of MapTR"):
        build(MAPTR_LIDAR_ENCODER)
