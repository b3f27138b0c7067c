import importlib.util

import pytest

import fork_cases
import mmvoxel
from forks import FORK, PROJECT, add_other_ops, make_fork
from mmvoxel._native import operator
from mmvoxel.standins import TARGETS
from mmvoxel.standins.projects import PROJECTS
from support import FRESH, python

SCRIPT = """
import sys, torch, beside
from mmdet3d.ops.voxel import Voxelization
if __name__ == "__main__":
    print(Voxelization()(torch.tensor([[0.5, 1.5, 2.5]])), sys.argv[1:])
"""
WITH_A_WORKER = """
import torch
from mmdet3d.ops.voxel import Voxelization
if __name__ == "__main__":
    options = dict(num_workers=1, batch_size=None, multiprocessing_context={method!r})
    points = [torch.tensor([[0.5, 1.5, 2.5]])]
    print(*torch.utils.data.DataLoader(points, collate_fn=Voxelization(), **options))
"""


@pytest.fixture
def in_a_fresh_process(tmp_path):
    def run(*case):
        process = FRESH.Process(target=fork_cases.run, args=(tmp_path, *case))
        process.start()
        process.join()
        assert process.exitcode == 0

    return run


@pytest.mark.parametrize("host_first", [False, True])
@pytest.mark.parametrize("built", [False, True])
@pytest.mark.parametrize(
    "target, order, package",
    [
        ("mmdet3d0", "zyx", FORK),
        ("maptr", "xyz", FORK),
        ("bevfusion", "xyz", FORK),
        ("bevfusion", "xyz", PROJECT),
    ],
)
def test_every_target(in_a_fresh_process, tmp_path, target, order, package, built, host_first):
    make_fork(tmp_path, order, built, package=package)
    in_a_fresh_process("replace_and_undo", target, order, package, built, host_first)


@pytest.mark.parametrize("evidence", ["source", "op"])
@pytest.mark.parametrize("target, order", [("maptr", "zyx"), ("mmdet3d0", "xyz")])
def test_the_wrong_target_is_refused(in_a_fresh_process, tmp_path, target, order, evidence):
    make_fork(tmp_path, order, built=evidence == "op", with_source=evidence == "source")
    in_a_fresh_process("refuse", target, order)


def test_without_evidence_the_target_decides(in_a_fresh_process, tmp_path):
    make_fork(tmp_path, "xyz", built=False, with_source=False)
    in_a_fresh_process("go_by_the_target")


def test_a_target_that_is_not_there(in_a_fresh_process):
    in_a_fresh_process("miss", "maptr")
    with pytest.raises(ValueError, match=r"'MapTR', but it must be one of .*maptr, .*mmcv"):
        mmvoxel.replace_ops("MapTR")


def test_other_unbuilt_extensions_import_and_run_or_refuse(in_a_fresh_process, tmp_path):
    make_fork(tmp_path, "xyz", built=False)
    add_other_ops(tmp_path)
    in_a_fresh_process("stand_in_for_the_rest")


def test_each_record_is_a_target_and_a_module_for_configs():
    assert sorted([*PROJECTS, "torchsparse"]) == TARGETS
    modules = (name.replace("==", "_").replace(".", "_") for name in TARGETS)
    assert all(importlib.util.find_spec(f"mmvoxel.replace.{name}") for name in modules)
    assert not importlib.util.find_spec("mmvoxel.replace.nothing")


@pytest.mark.skipif(not operator.HAS_TORCH_LIBRARY, reason="needs torch 2.4")
@pytest.mark.usefixtures("shuffled_library")
@pytest.mark.parametrize("works, everything", [(True, False), (False, False), (True, True)])
def test_a_built_extension_is_kept_where_it_runs(in_a_fresh_process, tmp_path, works, everything):
    make_fork(tmp_path, "xyz", built=True)
    add_other_ops(tmp_path, works)
    in_a_fresh_process("choose_by_device", works, everything)


@pytest.fixture
def script(tmp_path):
    make_fork(tmp_path, "xyz", built=False)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/beside.py").touch()
    (tmp_path / "tools/train.py").write_text(SCRIPT)
    return tmp_path / "tools/train.py"


@pytest.mark.parametrize("launcher", [None, "run", "launch"])
@pytest.mark.slow
def test_mmvoxel_run(script, tmp_path, launcher, free_port):
    launch = (
        ["-m", f"torch.distributed.{launcher}", f"--master_port={free_port}"] if launcher else []
    )
    words = ["-m", "mmvoxel", "run", "--replace", "maptr", script, "a b", "--replace", "$x"]
    said = python(*launch, *words, paths=[tmp_path]).replace("local-rank", "local_rank")
    rank = ["--local_rank=0"] * (launcher == "launch")
    assert f"[[0, 1, 2]] {[*rank, 'a b', '--replace', '$x']}" in said


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.slow
def test_spawned_workers_get_the_swap(script, tmp_path, method):
    script.write_text(WITH_A_WORKER.format(method=method))
    said = python("-m", "mmvoxel", "run", "--replace", "maptr", script, paths=[tmp_path])
    assert "[[0, 1, 2]]" in said and said.count("mmvoxel replaced") == 1


def test_custom_imports(script, tmp_path):
    (tmp_path / "config.py").write_text('custom_imports = dict(imports=["mmvoxel.replace.maptr"])')
    host = "mmcv" if mmvoxel.other_packages.has_mmcv1() else "mmengine"
    script.write_text(f"import {host}; {host}.Config.fromfile('config.py')" + SCRIPT)
    assert "[[0, 1, 2]] []" in python(script, paths=[tmp_path], cwd=tmp_path)
