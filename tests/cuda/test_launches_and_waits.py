import logging

import pytest
import torch
from benchmarks.workloads import WORKLOADS

from map_models import scene, tiny_model
from mmvoxel import LidarBranch, StaticBranch, ops
from mmvoxel.train.bad_steps import BadStepGuard
from mmvoxel.train.loss_history import LossHistory
from support import MAPTR_LIDAR_ENCODER, assert_same


def _clouds(count, points):
    sweeps = WORKLOADS["maptr"].recording.simulate()
    return [sweeps[at * points :][:points].cuda() for at in range(count)]


@pytest.mark.parametrize("with_gradients", [False, True])
@pytest.mark.parametrize("half", [False, True])
def test_maptrs_branch_at_batch_4_in_eval_mode(fake_gpu, with_gradients, half):
    branch, clouds = LidarBranch(**MAPTR_LIDAR_ENCODER).to("cuda").eval(), _clouds(4, 40)
    fake_gpu.reset()
    with torch.set_grad_enabled(with_gradients):
        bev = torch.autocast("cuda")(branch)(clouds) if half else branch(clouds)
    assert bev.dtype == (torch.float16 if half else torch.float32) and fake_gpu.waits == 2
    assert fake_gpu.launches <= 101, fake_gpu.torch_launches


@pytest.mark.parametrize("samples", [1, 4])
def test_maptrs_static_branch(fake_gpu, samples):
    branch = LidarBranch(**MAPTR_LIDAR_ENCODER).to("cuda", torch.float16).eval()
    static, clouds = StaticBranch(branch, 300_000, samples), _clouds(samples, 40)
    fake_gpu.reset()
    with torch.cuda.graph(None):
        static(clouds)
    assert fake_gpu.waits == 0 and 40 < fake_gpu.launches <= 55
    with pytest.raises(RuntimeError, match="a capture cannot wait"), torch.cuda.graph(None):
        branch(clouds)


def test_no_buffer_has_the_size_of_gathered_rows(fake_gpu):
    stages = dict(encoder_channels=((32,), (32,)), encoder_paddings=((1,), (1,)))
    branch = LidarBranch(
        dict(voxel_size=[1, 1, 1], point_cloud_range=[0, 0, 0, 40, 40, 10]),
        dict(in_channels=3, base_channels=32, output_channels=8, **stages),
    ).to("cuda")
    cloud = (torch.rand(20000, 3) * torch.tensor([40, 40, 10])).cuda()
    rows = len(branch.voxelize.mean(cloud).coors)
    fake_gpu.reset()
    branch([cloud]).sum().backward()
    assert 0 < fake_gpu.largest_buffer < rows * 27 * 32 * 4 / 4


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_the_map_models_step_at_batch_4(fake_gpu, mixed_precision):
    model = tiny_model(mixed_precision=mixed_precision).to("cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    guard = BadStepGuard(model, optimizer, logging.getLogger(), LossHistory())
    fake_gpu.reset()
    model.train_step([scene(y) for y in range(4)], optimizer)["loss"].backward()
    float(torch.nn.utils.clip_grad_norm_(model.parameters(), 35))  # both runners log it
    optimizer.step()
    guard.end_step(1)
    # The voxels, the encoder's levels, the matching, two logs and the guard.
    assert fake_gpu.waits == 6, fake_gpu.torch_waits


@pytest.mark.parametrize("sizes", [[50], [50, 50, 50], [0, 70, 1, 29], [0, 0]])
def test_the_point_searches_can_be_captured(gpu, sizes):
    def search(clouds):
        boxes = [torch.cat([x[:3], x[:3].abs(), x[:3, :1]], 1) for x in clouds]
        return [
            ops.furthest_point_sample(clouds, 5),
            ops.ball_query(clouds, clouds, 0.5, 4),
            ops.knn(clouds, clouds, 4).rows,
            ops.three_nn(clouds, clouds).rows,
            ops.points_in_boxes(clouds, boxes),
        ]

    clouds = [torch.randn(size, 3) for size in sizes]
    on_gpu = [cloud.cuda() for cloud in clouds]
    if gpu:
        gpu.reset()
        found = search(on_gpu)
        assert gpu.waits == 0, gpu.torch_waits
    else:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            found = search(on_gpu)
        graph.replay()
    assert_same(found, search(clouds))
