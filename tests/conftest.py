import gc
import importlib.util
import os
import shutil
import socket
import sys
from types import SimpleNamespace

import pytest
import torch

import mmvoxel
import native_builds
import stacks
from mmvoxel._native import arguments, launch, loader, operator
from mmvoxel.maps.devices import make_deterministic
from mmvoxel.other_packages import has_mmcv1
from mmvoxel.standins.compiled import MMCV, Extension
from support import DATA, undo_every_replacement

# cuBLAS reads this once, so it cannot wait for the first deterministic test.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
# Importing and tracing make many objects, and the default would examine them again and again.
gc.set_threshold(100_000)


def _is_present(requirement):
    if requirement == "mmcv1":
        return has_mmcv1()
    if requirement == "data":
        return DATA.is_dir()
    return all(importlib.util.find_spec(name) for name in (requirement.split(".")[0], requirement))


def pytest_addoption(parser):
    parser.addoption(
        "--stack", choices=stacks.STACKS, default="torch", help="leave out what it cannot change"
    )


def pytest_collection_modifyitems(config, items):
    chosen = {item: stacks.runs_on(config.getoption("stack"), item) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not chosen[item]])
    items[:] = filter(chosen.get, items)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    for requirement in (name for mark in item.iter_markers("needs") for name in mark.args):
        if not _is_present(requirement):
            hint = f": set MMVOXEL_DATA, as {DATA} is absent" if requirement == "data" else ""
            pytest.skip(f"needs {requirement}{hint}")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def importable_mmdet3d(request):
    """Without mmcv's ops, it imports only once they are replaced. No swap outlives its test."""
    needs = {name for mark in request.node.iter_markers("needs") for name in mark.args}
    if "mmdet3d" in needs and not Extension.find(MMCV).is_built:
        mmvoxel.replace_ops("mmcv")
    yield
    if "mmdet3d" in needs:
        undo_every_replacement()


@pytest.fixture(scope="session")
def shuffled_library():
    return loader.open_library(native_builds.shuffled_library())


@pytest.fixture
def device_fault(shuffled_library):
    """Gives the last assertion that would have failed on a GPU. A test must leave none untaken."""
    faults = shuffled_library.faults = []

    def take():
        last, faults[:] = "".join(faults[-1:]), []
        return last

    yield take
    assert not faults


@pytest.fixture
def cuda_kernels_on_host(shuffled_library, monkeypatch):
    monkeypatch.setattr(loader, "library", lambda: shuffled_library)
    return shuffled_library


@pytest.fixture
def garbage_buffers(monkeypatch):
    """Fresh memory is often zero, which would hide a byte that is never written."""
    allocate = arguments.empty
    for module in (arguments, launch):
        monkeypatch.setattr(module, "empty", lambda *x, **dtype: allocate(*x, **dtype).fill_(77))
    launch.release_workspace()


@pytest.fixture(params=["cpu", "portable", "shuffled", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch, garbage_buffers):
    """Runs a test on each backend. `shuffled` is the CUDA code, on the host."""
    if request.param == "portable":
        monkeypatch.setenv("MMVOXEL_SIMD", "portable")
    if request.param == "shuffled":
        request.getfixturevalue("cuda_kernels_on_host")
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def fake_gpu(shuffled_library, device_fault, monkeypatch):
    if not operator.HAS_TORCH_LIBRARY:
        pytest.skip("needs torch 2.4")
    from fake_gpu import FakeGpu

    with FakeGpu(shuffled_library, monkeypatch) as gpu:
        yield gpu
    shuffled_library.mmv_emulate(132, True)


@pytest.fixture(params=["fake cuda", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    """Runs a test with "cuda" tensors. It is the FakeGpu, or None on a real one."""
    return request.getfixturevalue("fake_gpu") if request.param == "fake cuda" else None


@pytest.fixture(params=["cpu", "fake cuda", pytest.param("cuda", marks=pytest.mark.gpu)])
def real_device(request):
    """Runs a test on each of the Python branches."""
    if request.param == "fake cuda":
        request.getfixturevalue("fake_gpu")
    return request.param.split()[-1]


@pytest.fixture
def mmcv_replaced():
    with mmvoxel.replace_ops("mmcv"):
        yield


@pytest.fixture
def allow_tf32():
    """Sets torch's switch for one test."""
    matmul = torch.backends.cuda.matmul
    before = matmul.allow_tf32
    yield lambda allowed: setattr(matmul, "allow_tf32", allowed)
    matmul.allow_tf32 = before


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    make_deterministic()
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `mmvoxel ARGUMENTS` in this process, and returns its status and all that it said."""
    from mmvoxel.cli.main import main

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["mmvoxel", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        gc.unfreeze()  # this process outlives the command
        status, said = ended.value.code, capsys.readouterr().out
        return (1, said + status) if isinstance(status, str) else (status or 0, said)

    return run


@pytest.fixture(scope="session")
def simulated_root(tmp_path_factory):
    from mmvoxel.data.datasets import simulated

    root = tmp_path_factory.mktemp("simulated")
    simulated.convert(root, train=4, val=3, workers=1)
    return root


@pytest.fixture(scope="session")
def trained(tmp_path_factory, simulated_root):
    """A finished run of two epochs, of two steps each. Tests only read it."""
    from training_runs import tiny_config, train

    folder = tmp_path_factory.mktemp("run")
    config, work = tiny_config(folder, simulated_root), folder / "work"
    said = train(config, work)
    return SimpleNamespace(config=config, work=work, checkpoint=work / "epoch_2.pth", said=said)


@pytest.fixture
def work(trained, tmp_path):
    """A copy of that run's folder."""
    return shutil.copytree(trained.work, tmp_path / "work", symlinks=True)


@pytest.fixture(scope="session")
def av2_root(tmp_path_factory):
    from mmvoxel.data.datasets import av2

    root = tmp_path_factory.mktemp("av2")
    av2.convert(DATA / "av2/sensor", root, workers=2)
    return root


@pytest.fixture
def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
