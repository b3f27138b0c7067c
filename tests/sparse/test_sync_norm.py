import sys

import torch
from torch import distributed as dist
from torch import nn

from mmvoxel import distributed
from mmvoxel.sparse.norms import call_on_rows
from support import ROOT, assert_close, on_two_ranks, python, trained_looking

ROWS_BY_RANK = [(5, 8), (1, 1), (6, 0), (0, 1), (0, 0)]


def _step(norm, features, upstream):
    features = features.clone().requires_grad_()
    output = call_on_rows(norm, features)
    gradients = torch.autograd.grad(output, [features, norm.weight, norm.bias], upstream)
    return output, *gradients


def _compare_with_one_process(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    torch.manual_seed(0)
    for momentum in (0.1, None):
        whole = trained_looking(nn.BatchNorm1d(3, momentum=momentum)).train()
        shared = nn.SyncBatchNorm(3, momentum=momentum)  # as torch's converter leaves it
        shared.load_state_dict(whole.state_dict())
        for rows in ROWS_BY_RANK:
            features, upstream = 30 + torch.randn(sum(rows), 3), torch.randn(sum(rows), 3)
            found = _step(shared, features.split(rows)[rank], upstream.split(rows)[rank])
            expected = _step(whole, features, upstream)
            for ours, theirs in zip(found[:2], expected):
                assert torch.allclose(ours, theirs.split(rows)[rank], atol=1e-3)
            for ours, theirs in zip(found[2:], expected[2:]):
                assert torch.allclose(2 * distributed.mean_over_ranks(ours), theirs, atol=1e-3)
            for ours, theirs in zip(shared.buffers(), whole.buffers()):
                assert_close(ours, theirs, 1e-4)
    distributed.stop()


def test_two_ranks_give_one_processs_result_whatever_rows_each_has(tmp_path):
    # In a new process, since torch 1.9 refuses a backward pass after a fork from one that had one.
    assert python(__file__, tmp_path, paths=[ROOT, ROOT / "tests"]).endswith("they agree\n")


if __name__ == "__main__":
    on_two_ranks(_compare_with_one_process, sys.argv[1])
    print("they agree")
