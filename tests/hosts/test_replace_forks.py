
import pytest

import fork_cases
import mmvoxel
from forks import FORK, PROJECT, make_fork
from support import FRESH, python

SCRIPT = """
import sys, torch, beside
from mmdet3d.ops.voxel import Voxelization
if __name__ == "__main__":
    print(Voxelization()(torch.tensor([[0.5, 1.5, 2.5]])), sys.argv[1:])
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
    with pytest.raises(ValueError, match="'MapTR', but it must be one of mmcv, mmdet3d0"):
        mmvoxel.replace_ops("MapTR")


@pytest.fixture
def script(tmp_path):
    make_fork(tmp_path, "xyz", built=False)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/beside.py").touch()
    (tmp_path / "tools/train.py").write_text(SCRIPT)
    return tmp_path / "tools/train.py"


@pytest.mark.parametrize("launcher", [None, "run", "launch"])
def test_mmvoxel_run(script, tmp_path, launcher, free_port):
    launch = (
        ["-m", f"torch.distributed.{launcher}", f"--master_port={free_port}"] if launcher else []
    )
    words = ["-m", "mmvoxel", "run", "--replace", "maptr", script, "a b", "--replace", "$x"]
    said = python(*launch, *words, paths=[tmp_path]).replace("local-rank", "local_rank")
    rank = ["--local_rank=0"] * (launcher == "launch")
    assert f"[[0, 1, 2]] {[*rank, 'a b', '--replace', '$x']}" in said


def test_custom_imports(script, tmp_path):
    (tmp_path / "config.py").write_text('custom_imports = dict(imports=["mmvoxel.replace.maptr"])')
    host = "mmcv" if mmvoxel.hosts.has_mmcv1() else "mmengine"
    script.write_text(f"import {host}; {host}.Config.fromfile('config.py')" + SCRIPT)
    assert "[[0, 1, 2]] []" in python(script, paths=[tmp_path], cwd=tmp_path)
