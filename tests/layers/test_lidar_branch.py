import pytest
import torch
from torch import nn

from mmvoxel import LidarBranch, MeanVoxelEncoder, ops
from support import MAPTR_LIDAR_ENCODER, OFF_CENTRE, OUTSIDE, assert_close, cloud

pytestmark = pytest.mark.filterwarnings("ignore::mmvoxel.ops.EmptySampleWarning")
ZYX_PADDINGS = ((0, 0, 1), (0, 0, 1), (0, 0, (0, 1, 1)), (0, 0))


def branch(voxelize=(), backbone=(), **options):
    """MapTR's, with changes. A setting of None is left out."""
    parts = [
        {**MAPTR_LIDAR_ENCODER[name], **dict(changes)}
        for name, changes in (("voxelize", voxelize), ("backbone", backbone))
    ]
    return LidarBranch(
        *({k: v for k, v in part.items() if v is not None} for part in parts), **options
    )


@pytest.mark.parametrize(
    "samples",
    [
        [[OFF_CENTRE], [OUTSIDE]],
        [[OUTSIDE], [OFF_CENTRE]],
        [[OUTSIDE], [OUTSIDE]],
        [[], []],
        [[OFF_CENTRE]],
    ],
    ids=["last out", "first out", "both out", "no points", "one site"],
)
def test_a_batch_with_empty_samples_trains(device, samples):
    model = branch().to(device).train()
    bev = model([cloud(*points, device=device) for points in samples])
    assert bev.shape == (len(samples), 256, 75, 38)
    assert bev.isfinite().all()
    assert [bool(each.any()) for each in bev.detach()] == [
        points == [OFF_CENTRE] for points in samples
    ]
    bev.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert all(buffer.isfinite().all() for buffer in model.buffers())


def test_one_warning_says_what_came_in_and_where_the_range_is():
    model = branch()
    with pytest.warns(ops.EmptySampleWarning) as caught:
        for _ in range(2):
            model([cloud(OFF_CENTRE), cloud(OUTSIDE, (25, 1, 2))])
    (warning,) = caught
    assert str(warning.message).startswith(
        "Sample 1 of 2 has no point in range: 2 points came in, lying in x 20 to 25, y 0 to 1, "
        "z 0 to 2, and the range is x -15 to 15, y -30 to 30, z -5 to 3."
    )


@pytest.mark.parametrize(
    "backbone", [{}, dict(sparse_shape=None, encoder_paddings=ZYX_PADDINGS)], ids=["xyz", "zyx"]
)
def test_a_point_lands_at_its_y_and_x_in_either_order(backbone):
    bev = branch(backbone=backbone).eval()([cloud(OFF_CENTRE)])
    assert bev[0].detach().any(0).nonzero().tolist() == [[62, 31], [62, 32], [63, 31], [63, 32]]


def test_the_sparse_shape_follows_the_range():
    wide = dict(point_cloud_range=[-15, -60, -5, 15, 60, 3], coord_order="xyz")
    assert branch(wide, dict(sparse_shape=None)).backbone.sparse_shape == [300, 1200, 41]


@pytest.mark.parametrize(
    "voxelize, backbone, message",
    [
        (dict(coord_order="zyx"), {}, r"\[300, 600, 41\].*'zyx'.*\[41, 600, 300\]"),
        (
            dict(point_cloud_range=[-15, -60, -5, 15, 60, 3]),
            {},
            r"\[300, 600, 41\].*\[300, 1200, 41\]",
        ),
        (
            dict(point_cloud_range=[0, -30, -5, 4.1, 30, 3]),
            dict(sparse_shape=[41, 600, 41]),
            "both",
        ),
        (dict(coord_order="xyz"), dict(coord_order="zyx"), "use one order"),
        (
            dict(voxel_size=[0.1, 0.1, 0.4], coord_order="xyz"),
            dict(sparse_shape=None),
            r"depth \(z\) is 21, and the least that works is 25",
        ),
        ({}, dict(type="Unheard"), "'Unheard'"),
    ],
)
def test_parts_that_do_not_fit_are_refused_when_built(voxelize, backbone, message):
    with pytest.raises(ValueError, match=message):
        branch(voxelize, backbone)


def test_the_fused_mean_is_what_any_other_encoder_would_get():
    class Unfused(MeanVoxelEncoder):
        pass

    fused, unfused, clouds = (
        branch().eval(),
        branch(voxel_encoder=Unfused()).eval(),
        [torch.randn(999, 5)],
    )
    unfused.load_state_dict(fused.state_dict())
    assert_close(unfused(clouds), fused(clouds))


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
def test_mixed_precision_trains_and_evaluates(real_device):
    model = nn.Sequential(branch(), nn.Conv2d(256, 1, 1)).to(real_device)
    clouds = [torch.randn(99, 5, device=real_device)]
    with torch.autocast(real_device):
        loss = model(clouds).float().mean()
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    with torch.autocast(real_device), torch.no_grad():
        assert model.eval()(clouds).isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.slow
def test_a_training_step_on_the_gpu_is_the_cpus(gpu):
    clouds, results = [torch.randn(300, 5).double(), torch.zeros(0, 5).double()], []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        model = branch().to(device, torch.float64)
        bev = model([each.to(device) for each in clouds])
        bev.square().mean().backward()
        results.append([bev, *(parameter.grad for parameter in model.parameters())])
    for on_cpu, on_gpu in zip(*results):
        assert_close(on_gpu, on_cpu, 1e-6)


@pytest.mark.filterwarnings("ignore::mmvoxel.ops.MaxVoxelsWarning")
@pytest.mark.parametrize("max_voxels, expected", [(10, 10), ((10, 20), 10), (None, 30000)])
def test_max_voxels_holds_without_max_num_points(max_voxels, expected):
    cells = torch.cartesian_prod(torch.arange(200.0), torch.arange(150.0), torch.zeros(1))
    voxelize = branch(dict(max_num_points=None, max_voxels=max_voxels)).voxelize
    found = voxelize.mean((0.05 + 0.1 * cells - torch.tensor([10, 0, 0])).repeat(12, 1))
    assert found.num_points.tolist() == [12] * expected


def test_max_voxels_alone_is_refused_for_an_encoder_that_needs_both_or_neither():
    with pytest.raises(ValueError, match="max_voxels=10 and no max_num_points"):
        branch(dict(max_num_points=None, max_voxels=10), voxel_encoder=nn.Identity())
