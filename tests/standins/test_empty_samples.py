"""Empty samples, in small detectors with each family's habits, and in mmdet3d's own."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mmvoxel import Voxelization, ops
from mmvoxel.other_packages import has_mmcv1
from mmvoxel.standins.empty_samples import mmdet3d, pcdet
from mmvoxel.standins.repairs.pcdet import accept_ignored_proposals
from support import ROOT, python

BOX, SIZE = [0, 0, 0, 8, 8, 2], [1, 1, 2]
CLOUDS = {
    "in": torch.tensor([[1.5, 2.5, 1, 0.5], [4.5, 4.5, 1, 0.1], [6.5, 1.5, 0.5, 0.9]]),
    "one": torch.tensor([[1.5, 2.5, 1, 0.5]]),
    "none": torch.zeros(0, 4),
    "far": torch.full((3, 4), 99.0),
}
some_empty = pytest.mark.parametrize("kinds", ["in none", "none in", "in far none", "in none in"])
no_rows_to_norm = pytest.mark.parametrize("kinds", ["none", "far far", "one none"])


def clouds_of(kinds):
    return [CLOUDS[each].clone() for each in kinds.split()]


def stacked(parts):
    return torch.cat([F.pad(each, (1, 0), value=sample) for sample, each in enumerate(parts)])


def voxels_of(clouds):
    found = [ops.hard_voxelize(each, ops.VoxelGrid(SIZE, BOX), 2, 99) for each in clouds]
    voxels, cells, counts = zip(*found)
    return torch.cat(voxels), stacked(cells), torch.cat(counts)


class Scatter(nn.Module):
    nx = ny = 8

    def forward(self, features, coors, batch_size):
        canvas, coors = features.new_zeros(batch_size, 8, 8, 4), coors.long()
        canvas[coors[:, 0], coors[:, 2], coors[:, 3]] = features
        return canvas


class Mended(nn.Module):
    """What an author would have by writing `len(points)`."""

    point_cloud_range, max_num_points = BOX, 2

    def __init__(self):
        super().__init__()
        self.norm, self.scatter = nn.BatchNorm1d(4), Scatter()
        nn.init.ones_(self.norm.bias)

    def forward(self, points):
        voxels, coors, _ = voxels_of(points)
        return self.scatter(self.norm(voxels.sum(1)), coors, len(points))


class Old(Mended):
    def voxelize(self, points):
        return voxels_of(points)

    def forward(self, points):
        voxels, coors, _ = self.voxelize(points)
        self.samples = coors[:, 0].unique().tolist()
        return self.scatter(self.norm(voxels.sum(1)), coors, coors[-1, 0] + 1)


class Derived(Old):
    def voxelize(self, points):
        return super().voxelize(points)


class New(Mended):
    data_preprocessor = SimpleNamespace(
        voxel_type="hard", voxelize=lambda x, samples: dict(zip(("voxels", "coors"), voxels_of(x)))
    )

    def inputs(self, points):
        return {"points": points, "voxels": self.data_preprocessor.voxelize(points, None)}

    def extract_feat(self, inputs):
        voxels, coors = inputs["voxels"].values()
        self.samples = coors[:, 0].unique().tolist()
        return self.scatter(self.norm(voxels.sum(1)), coors, coors[-1, 0] + 1)

    def forward(self, points):
        return self.extract_feat(self.inputs(list(points)))


class DictScatter(Scatter):
    def forward(self, batch):
        size = int(batch["voxel_coords"][:, 0].max()) + 1
        found = super().forward(batch["features"], batch["voxel_coords"], size)
        return {**batch, "spatial_features": found}


class Pcdet(Mended):
    dataset = SimpleNamespace(point_cloud_range=np.float32(BOX), voxel_size=SIZE)

    def __init__(self):
        super().__init__()
        self.map_to_bev_module = DictScatter()
        self.register_forward_pre_hook(pcdet.prepare_batch)

    def __call__(self, points):
        batch = dict(zip(("voxels", "voxel_coords", "voxel_num_points"), voxels_of(points)))
        images = torch.ones(len(points), 3, 2, 2)
        batch.update(points=stacked(points), batch_size=len(points), images=images)
        found = super().__call__(batch)
        assert found["images"].all()
        return found["spatial_features"]

    def forward(self, batch):
        self.samples = batch["voxel_coords"][:, 0].unique_consecutive().tolist()
        return self.map_to_bev_module({**batch, "features": self.norm(batch["voxels"].sum(1))})


for each in (Old, Derived, New):
    mmdet3d._watch(each)
every_family = pytest.mark.parametrize("family", [Old, Derived, New, Pcdet])


@every_family
@some_empty
def test_training_gives_what_a_mended_detector_gives(family, kinds):
    model, mended = family(), Mended()
    for batch in (kinds, "in in"):  # nothing lingers for the next batch
        assert model(clouds_of(batch)).equal(mended(clouds_of(batch)))
    assert model.norm.running_mean.equal(mended.norm.running_mean)


@every_family
@no_rows_to_norm
def test_a_batch_with_no_rows_to_norm_trains_and_predicts(family, kinds):
    model, clouds = family(), clouds_of(kinds)
    model(clouds).sum().backward()
    assert model.norm.weight.grad.isfinite().all()  # DDP waits for every gradient
    assert family().eval()(clouds).equal(Mended().eval()(clouds))
    assert all(map(torch.equal, clouds, clouds_of(kinds)))


@every_family
@some_empty
def test_a_second_stage_gets_rows_for_each_sample_and_the_same_map(family, kinds):
    model = family().eval()
    model.roi_head = nn.Identity()
    assert model(clouds_of(kinds)).equal(Mended().eval()(clouds_of(kinds)))
    assert model.samples == list(range(len(kinds.split())))


def test_the_same_inputs_may_come_twice():
    model = New().eval()
    inputs = model.inputs(clouds_of("none far"))
    for _ in range(2):
        assert model.extract_feat(inputs).equal(torch.zeros(2, 8, 8, 4))


@pytest.mark.parametrize("has_height, size", [(True, 2), (False, 1)])
def test_an_encoder_that_voxelizes_tells_what_is_empty(has_height, size):
    model = Pcdet()
    model.vfe = SimpleNamespace(point_cloud_range=torch.tensor(BOX))
    if has_height:
        model.vfe.scale_z = 1
    batch = {"points": torch.tensor([[0, 1, 1, 9.0, 0]]), "batch_size": 1}
    pcdet.prepare_batch(model, (batch,))
    assert len(batch["points"]) == size


def test_our_own_layers_are_left_alone():
    before = dict(vars(Voxelization))
    mmdet3d._watch(Voxelization)
    assert dict(vars(Voxelization)) == before


@pytest.mark.any_stack
@pytest.mark.slow
def test_a_watched_model_still_exports():
    class Cells(nn.Module):
        def voxelize(self, points):
            return points[0], stacked([points[0][:, :3].int()])

        def forward(self, cloud):
            return self.voxelize([cloud])[1]

    mmdet3d._watch(Cells)
    program = torch.export.export(Cells(), (CLOUDS["in"],))
    assert program.module()(CLOUDS["in"]).equal(Cells()(CLOUDS["in"]))


def test_points_are_drawn_from_an_empty_cloud():
    processor = SimpleNamespace(mode="test", point_cloud_range=BOX)
    config = SimpleNamespace(NUM_POINTS={"test": 5})
    frame = {"points": np.zeros((0, 4), np.float32)}
    points = pcdet.sample_points(lambda *given: given[1], processor, frame, config)["points"]
    assert points.shape == (5, 4) and (points[:, :3] > 0).all() and (points[:, :3] < BOX[3:]).all()


def test_a_proposal_with_no_point_can_be_masked():
    head = type(pytest)("roi_head_template")
    accept_ignored_proposals.function(head)
    scores, labels = torch.full((2,), 0.5), torch.tensor([1.0, -1])
    losses = head.F.binary_cross_entropy(scores, labels, reduction="none")
    assert float((losses * (labels >= 0)).sum()) == pytest.approx(np.log(2))


# For mmdet3d 1.0, and for 1.4.
STOCK = [
    ("second/hv_second_secfpn_6x8_80e", "second/second_hv_secfpn_8xb6-80e"),
    (
        "pointpillars/hv_pointpillars_secfpn_6x8_160e",
        "pointpillars/pointpillars_hv_secfpn_8xb6-160e",
    ),
    (
        "mvxnet/dv_mvx-fpn_second_secfpn_adamw_2x8_80e",
        "mvxnet/mvxnet_fpn_dv_second_secfpn_8xb2-80e",
    ),
]
CENTERPOINT = (
    "centerpoint/centerpoint_02pillar_second_secfpn_4x8_cyclic_20e_nus.py",
    "centerpoint/centerpoint_pillar02_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
)


@pytest.mark.needs("mmdet3d")
@pytest.mark.only_on("lite", "mmcv1")
@pytest.mark.slow
def test_mmdet3ds_detectors_take_empty_samples_under_run():
    is_new = not has_mmcv1()
    configs = [*(f"{each[is_new]}_kitti-3d-3class.py" for each in STOCK), CENTERPOINT[is_new]]
    targets = ["--replace=mmcv"] if is_new else ["--replace=mmcv", "--replace=spconv"]
    script = ROOT / "tests/empty_batches.py"
    said = python("-m", "mmvoxel", "run", "--cpu", *targets, script, *configs)
    assert said.count("checked ") == 4
