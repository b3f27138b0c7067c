from torch import distributed as dist

from mmvoxel import distributed
from support import on_two_ranks

ROUNDS = 100


def _gather_and_stop(rank, folder):
    for number in range(ROUNDS):
        dist.init_process_group("gloo", f"file://{folder}/{number}", rank=rank, world_size=2)
        assert distributed.gather([rank]) == [0, 1]
        distributed.stop()


def test_stopping_right_after_a_gather_does_not_deadlock(tmp_path):
    on_two_ranks(_gather_and_stop, tmp_path)
