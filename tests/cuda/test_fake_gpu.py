"""The counts of the other tests here mean something only if these are noticed."""

import copy

import pytest
import torch

from mmvoxel import ops
from support import GRID


@pytest.mark.parametrize(
    "step, launches, waits",
    [
        (lambda x: (x + 1).relu().view(-1), 2, 0),
        (lambda x: x.sum().item(), 1, 1),
        (lambda x: x[x > 0], 2, 1),
        (lambda x: x.tolist(), 1, 1),
        (lambda x: x.new_tensor([1, 2]), 1, 1),
        (lambda x: torch.ones(3).to(x.device, non_blocking=True), 1, 1),
        (lambda x: torch.ones(3).pin_memory().to(x.device, non_blocking=True), 1, 0),
        (lambda x: ops.dynamic_voxelize(x, GRID), 1, 0),
        (lambda x: ops.hard_voxelize(x, GRID, 5, 99), 8, 1),
    ],
)
def test_launches_and_waits_are_counted(fake_gpu, step, launches, waits):
    x = torch.ones(9, 3, device="cuda")
    fake_gpu.reset()
    step(x)
    assert (fake_gpu.launches, fake_gpu.waits) == (launches, waits)


def test_what_a_gpu_refuses_is_refused(fake_gpu, deterministic):
    x = torch.ones(1, 1, 2, 2, device="cuda", requires_grad=True)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    with pytest.raises(RuntimeError, match="same device"):
        copy.deepcopy(x) + torch.ones(2)
    with pytest.raises(RuntimeError, match="deterministic implementation"):
        torch.nn.functional.grid_sample(x, x, align_corners=False).sum().backward()
