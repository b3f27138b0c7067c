import multiprocessing

from torch import distributed as dist

from mmvoxel.maps import distributed

ROUNDS = 100


def _gather_and_stop(rank, folder):
    for number in range(ROUNDS):
        dist.init_process_group("gloo", f"file://{folder}/{number}", rank=rank, world_size=2)
        assert distributed.gather([rank]) == [0, 1]
        distributed.stop()


def test_stopping_right_after_a_gather_does_not_deadlock(tmp_path):
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=_gather_and_stop, args=(rank, tmp_path)) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in ranks] == [0, 0]
