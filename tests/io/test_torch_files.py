import functools
import http.server
import importlib
import io
import os
import threading

import numpy as np
import pytest
import torch

from mmvoxel.safe_pickle import read_torch_file
from mmvoxel.standins.runner_checkpoints import safe_loading
from mmvoxel.train.checkpoints import as_checkpoint, read_checkpoint
from pickled_calls import Call, either_format
from support import assert_same
from training_runs import HOST, refusal, train


def read_back(content, is_zip=True):
    file = io.BytesIO()
    torch.save(content, file, _use_new_zipfile_serialization=is_zip)
    return read_torch_file(io.BytesIO(file.getvalue()), "it")


@either_format
def test_tensors_and_numpy_values_load(is_zip):
    state = torch.nn.BatchNorm1d(2).half().state_dict()
    meta = {
        "score": np.float32(0.5),
        "labels": np.arange(3),
        "ids": range(2),
        "size": torch.Size([1]),
    }
    found = read_back(
        {"state": state, "meta": meta, "p": torch.nn.Parameter(torch.ones(1))}, is_zip
    )
    assert_same(list(found["state"].values()), list(state.values()))
    assert found["state"]._metadata == state._metadata and found["p"].item() == 1
    assert all(np.array_equal(found["meta"][key], value) for key, value in meta.items())


@either_format
def test_a_pickled_call_is_refused_and_does_not_run(tmp_path, is_zip):
    for call in (Call(os.mkdir, str(tmp_path / "ran")), Call(getattr, dict, "fromkeys")):
        with pytest.raises(ValueError, match=r"could run code: it names \w+\.(mkdir|getattr)"):
            read_back({"meta": call}, is_zip)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_program_is_refused():
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.nn.ReLU()), file)
    with pytest.raises(ValueError, match="TorchScript"):
        read_torch_file(io.BytesIO(file.getvalue()), "it")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04" + bytes(99)])
def test_another_kind_of_file_is_named(content):
    with pytest.raises(ValueError, match="it is not a whole checkpoint"):
        read_torch_file(io.BytesIO(content), "it")


@pytest.mark.needs("mmengine")
def test_what_mmengines_own_runner_saves_opens():
    from mmengine import ConfigDict, MessageHub

    hub = MessageHub("stock")
    hub.update_scalar("loss", 1.0)
    hub.update_info("dataset_meta", ConfigDict(classes=["car"]))
    found = read_back({"state_dict": {"a": torch.ones(1)}, "message_hub": hub.state_dict()})
    assert as_checkpoint("it", found).notes == {"dataset_meta": {"classes": ["car"]}}


@pytest.fixture
def harmful(trained, tmp_path):
    stored = torch.load(trained.checkpoint)
    stored["meta"]["call"] = Call(os.mkdir, str(tmp_path / "ran"))
    torch.save(stored, tmp_path / "harmful.pth")
    yield tmp_path / "harmful.pth"
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_no_command_runs_a_checkpoints_call(trained, harmful, tmp_path):
    start = "train", trained.config, "--work-dir", tmp_path
    for words in (("test", trained.config), (*start, "--resume"), (*start, "--load-from")):
        assert "could run code" in refusal(*words, harmful)


def test_the_config_in_a_checkpoint_is_never_executed(trained, tmp_path):
    stored = torch.load(trained.work / "epoch_1.pth")
    code = f"import os\nran = os.mkdir({str(tmp_path / 'ran')!r})"
    del stored["meta"]["mmvoxel"]
    stored["meta"].update(config=code, cfg=code)
    torch.save(stored, tmp_path / "epoch_1.pth")
    assert "Resuming" in train(trained.config, tmp_path, "--resume")
    assert not (tmp_path / "ran").exists()


def test_what_a_host_loads_by_itself_is_covered(trained, harmful):
    host = importlib.import_module("mmcv.runner" if HOST == "mmcv1" else "mmengine.runner")
    own_load = torch.load
    with safe_loading():
        assert "state_dict" in host.CheckpointLoader.load_checkpoint(str(trained.checkpoint))
        with pytest.raises(ValueError, match="could run code"):
            host.CheckpointLoader.load_checkpoint(str(harmful))
    assert torch.load is own_load


def test_a_checkpoint_at_a_url_is_covered(trained, harmful, tmp_path, monkeypatch):
    (tmp_path / "sound.pth").write_bytes(trained.checkpoint.read_bytes())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(tmp_path))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert read_checkpoint(f"{url}/sound.pth").meta["epoch"] == 2
            with pytest.raises(ValueError, match="could run code"):
                read_checkpoint(f"{url}/harmful.pth")
        finally:
            server.shutdown()
