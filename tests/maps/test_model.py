import copy

import numpy as np
import pytest
import torch

from map_models import scene, tiny_model
from mmvoxel.data.polylines import Polylines
from support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::mmvoxel.ops.EmptySampleWarning")
NO_LINES = Polylines([], np.zeros(0, int))


@pytest.mark.parametrize("dims, variant", [(2, "light"), (3, "light"), (3, "maptr")])
def test_it_learns_to_read_a_line_from_the_points(dims, variant, threads):
    threads(1)
    model, samples = tiny_model(dims, variant), [scene(-2), scene(5)]
    optimizer = torch.optim.Adam(model.parameters(), 4e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    for _ in range(100):
        optimizer.zero_grad()
        sum(model(samples).values()).backward()
        optimizer.step()
        schedule.step()
    for sample, found in zip(samples, model.predict([each["points"] for each in samples])):
        true = np.linspace(*sample["polylines"].lines[0], 4)[:, :dims]
        assert found.labels[0] == 2
        assert min(np.abs(found.lines[0] - each).max() for each in (true, true[::-1])) < 1


def test_every_weight_has_a_gradient_without_points_or_polylines():
    model = tiny_model()
    losses = model([{"points": torch.zeros(0, 5), "polylines": NO_LINES}] * 2)
    sum(losses.values()).backward()
    assert set(losses) == {"loss_cls", "loss_pts", "loss_dir", "loss_one2many", "loss_mask"}
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
def test_mixed_precision_trains_and_predicts(real_device):
    model = tiny_model(mixed_precision=True).to(real_device)
    loss = sum(model([scene(0), scene(3)]).values())
    loss.backward()
    (found,) = model.eval().predict([scene(0)["points"]])
    assert loss.isfinite() and np.isfinite(found.lines).all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_every_grid_follows_the_range():
    model = tiny_model()
    assert (model.lidar_branch.backbone.sparse_shape, model.bev_size) == ([9, 24, 32], [12, 16])


def test_predicting_in_train_mode_changes_nothing():
    model, points = tiny_model(), scene(1)["points"]
    model.neck.eval()  # as a frozen part is
    modes, before = [each.training for each in model.modules()], copy.deepcopy(model.state_dict())
    (found,) = model.predict([points])
    assert [each.training for each in model.modules()] == modes
    assert_same(list(model.state_dict().values()), list(before.values()))
    assert found.scores.tolist() == model.eval().predict([points])[0].scores.tolist()
