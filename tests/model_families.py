"""Runs a config of each family of models, and writes the tables of docs/models.md.

Each takes a loss step and predicts in a process of its own, under `mmvoxel run --cpu`.
"""

import argparse
import importlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from mmvoxel.standins.extension_swap import ExtensionSwap
from support import ROOT, python

PAGE = ROOT / "docs/models.md"
# A family, its config, and any target besides its project's.
MMDET3D = """
3DSSD | 3dssd/3dssd_4xb4_kitti-3d-car.py
CenterPoint | centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py
CenterPoint, deformable | centerpoint/centerpoint_pillar02_second_secfpn_head-dcn_8xb4-cyclic-20e_nus-3d.py
Cylinder3D | cylinder3d/cylinder3d_4xb4-3x_semantickitti.py
DGCNN | dgcnn/dgcnn_4xb32-cosine-100e_s3dis-seg_test-area5.py
Dynamic voxelization | dynamic_voxelization/second_dv_secfpn_8xb2-cosine-80e_kitti-3d-3class.py
FCAF3D | fcaf3d/fcaf3d_2xb8_sunrgbd-3d-10class.py | minkowski
FCOS3D | fcos3d/fcos3d_r101-caffe-dcn_fpn_head-gn_8xb2-1x_nus-mono3d.py
FreeAnchor | free_anchor/pointpillars_hv_fpn_head-free-anchor_sbn-all_8xb4-2x_nus-3d.py
Group-Free | groupfree3d/groupfree3d_head-L6-O256_4xb8_scannet-seg.py
H3DNet | h3dnet/h3dnet_8xb3_scannet-seg.py
ImVoteNet | imvotenet/imvotenet_stage2_8xb16_sunrgbd-3d.py
ImVoxelNet | imvoxelnet/imvoxelnet_2xb4_sunrgbd-3d-10class.py
MinkUNet, MinkowskiEngine | minkunet/minkunet34_w32_minkowski_8xb2-laser-polar-mix-3x_semantickitti.py | minkowski
MinkUNet, spconv | minkunet/minkunet34_w32_spconv_8xb2-laser-polar-mix-3x_semantickitti.py | spconv
MinkUNet, TorchSparse | minkunet/minkunet34_w32_torchsparse_8xb2-laser-polar-mix-3x_semantickitti.py | torchsparse==1.4
MinkUNet V2 | minkunet/minkunet34v2_w32_torchsparse_8xb2-amp-laser-polar-mix-3x_semantickitti.py | torchsparse==1.4
MV-FCOS3D | mvfcos3d/multiview-fcos3d_r101-dcn_8xb2_waymoD5-3d-3class.py
MVX-Net | mvxnet/mvxnet_fpn_dv_second_secfpn_8xb2-80e_kitti-3d-3class.py
nuImages | nuimages/mask-rcnn_r50_fpn_1x_nuim.py
PAConv | paconv/paconv_ssg-cuda_8xb8-cosine-200e_s3dis-seg.py
Part-A2 | parta2/parta2_hv_secfpn_8xb2-cyclic-80e_kitti-3d-3class.py
PGD | pgd/pgd_r101-caffe_fpn_head-gn_4xb3-4x_kitti-mono3d.py
PointNet++ | pointnet2/pointnet2_ssg_2xb16-cosine-50e_s3dis-seg.py
PointPillars | pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py
PointRCNN | point_rcnn/point-rcnn_8xb2_kitti-3d-3class.py
PV-RCNN | pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class.py
RegNet | regnet/pointpillars_hv_regnet-400mf_secfpn_sbn-all_8xb4-2x_nus-3d.py
SA-SSD | sassd/sassd_8xb6-80e_kitti-3d-3class.py
SECOND | second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py
SMOKE | smoke/smoke_dla34_dlaneck_gn-all_4xb8-6x_kitti-mono3d.py
SPVCNN | spvcnn/spvcnn_w16_8xb2-amp-15e_semantickitti.py | torchsparse==1.4
SSN | ssn/ssn_hv_secfpn_sbn-all_16xb2-2x_nus-3d.py
VoteNet | votenet/votenet_8xb16_sunrgbd-3d.py
BEVFusion, lidar | projects/BEVFusion/configs/bevfusion_lidar_voxel0075_second_secfpn_8xb4-cyclic-20e_nus-3d.py | bevfusion
CenterFormer | projects/CenterFormer/configs/centerformer_voxel01_second-attn_secfpn-attn_4xb4-cyclic-20e_waymoD5-3d-3class.py
DSVT | projects/DSVT/configs/dsvt_voxel032_res-second_secfpn_8xb1-cyclic-12e_waymoD5-3d-3class.py
TR3D | projects/TR3D/configs/tr3d_1xb16_sunrgbd-3d-10class.py | minkowski
"""  # noqa: E501
OPENPCDET = """
BEVFusion | nuscenes_models/bevfusion.yaml
CaDDN | kitti_models/CaDDN.yaml
CenterPoint | nuscenes_models/cbgs_dyn_pp_centerpoint.yaml
DSVT | waymo_models/dsvt_pillar.yaml
MPPNet | waymo_models/mppnet_4frames.yaml
Part-A2 | kitti_models/PartA2.yaml
PillarNet | nuscenes_models/cbgs_pillar0075_res2d_centerpoint.yaml
PointPillars | kitti_models/pointpillar.yaml
PointRCNN | kitti_models/pointrcnn.yaml
PV-RCNN | kitti_models/pv_rcnn.yaml
PV-RCNN++ | kitti_models/pv_rcnn_plusplus_reproduced_by_community.yaml
SECOND | kitti_models/second_iou.yaml
TransFusion | nuscenes_models/transfusion_lidar.yaml
Voxel R-CNN | kitti_models/voxel_rcnn_car.yaml
Voxel R-CNN, focal | kitti_models/voxel_rcnn_car_focal_multimodal.yaml
VoxelNeXt | nuscenes_models/cbgs_voxel0075_voxelnext.yaml
VoxelNeXt, 2D | waymo_models/voxelnext2d_ioubranch.yaml
"""


class Family(NamedTuple):
    name: str
    config: str
    other_target: str = ""

    def row(self, folder):
        try:
            run([self], folder)
            outcome = "yes"
        except AssertionError as error:
            print(str(error)[-1500:])
            outcome = "**no**"
        print(f"{self.name}: {outcome}", flush=True)
        target = self.other_target and f"`{self.other_target}`"
        return f"| {self.name} | `{Path(self.config).name}` | {outcome} | {target} |\n"


def families(listed):
    return [Family(*line.split(" | ")) for line in listed.strip().splitlines()]


def run(group, folder=ROOT):
    """Runs families of one project and target in one process, which takes seconds to start.

    Returns the extensions' functions that each called. `folder` is the project's checkout.
    """
    is_pcdet = group[0].config.endswith(".yaml")
    targets = filter(None, ["spconv" if is_pcdet else "mmcv", group[0].other_target])
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    said = python(
        *("-m", "mmvoxel", "run", "--cpu", *(f"--replace={each}" for each in targets)),
        *("-m", "model_families", "--here", *(each.config for each in group)),
        paths=[folder, ROOT, ROOT / "tests", *map(Path.resolve, map(Path, inherited))],
        cwd=folder / "tools" if is_pcdet else folder,
        env={"OMP_NUM_THREADS": 1},
    )
    called = re.findall(r"^called:(.*)", said, re.MULTILINE)
    assert len(called) == len(group), said
    return called


def run_here(configs):
    called, call = set(), ExtensionSwap._call

    def recording(swap, name, *args, **options):
        called.add(name)
        return call(swap, name, *args, **options)

    ExtensionSwap._call = recording
    for config in configs:
        models = "pcdet_models" if config.endswith(".yaml") else "stock_models"
        called.clear()
        importlib.import_module(models).step_and_predict(config)
        print("\ncalled:", *sorted(called))


def write_table(heading, listed, folder, only):
    text, pattern = PAGE.read_text(), rf"(?s)(## {heading}\n.*?---\|\n)((?:\|[^\n]*\n)*)"
    before = {row.split(" | ")[0][2:]: row for row in re.search(pattern, text)[2].splitlines(True)}
    with ThreadPoolExecutor(2) as pool:
        rows = pool.map(
            lambda each: before[each.name] if only and each.name not in only else each.row(folder),
            families(listed),
        )
    PAGE.write_text(
        re.sub(pattern, lambda found: found[1] + "".join(rows), PAGE.read_text(), count=1)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mmdet3d", type=Path, help="a folder with its checkout's projects/")
    parser.add_argument("--openpcdet", type=Path, help="its checkout")
    parser.add_argument("--only", nargs="+", help="these families; the other rows stay")
    parser.add_argument("--here", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        run_here(args.here)
    if args.mmdet3d:
        write_table("mmdet3d", MMDET3D, args.mmdet3d.resolve(), args.only)
    if args.openpcdet:
        write_table("OpenPCDet", OPENPCDET, args.openpcdet.resolve(), args.only)
