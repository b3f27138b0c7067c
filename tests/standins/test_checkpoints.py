"""What a project's own script gets from torch.load, torch.hub and its runner."""

import argparse
import collections
import contextlib
import dataclasses
import datetime
import importlib
import io
import logging
import os
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from mmvoxel.other_packages import has_mmcv1, patched
from mmvoxel.standins.repairs import checkpoints as repairs
from mmvoxel.standins.runner_checkpoints import loader_in, read_for_runner
from pickled_calls import Call, either_format
from support import python


@dataclasses.dataclass
class Anchors:
    sizes: np.ndarray


class Writer:
    """It only holds a value, but making one has an effect."""

    def __init__(self, path):
        os.mkdir(path)


class Lazy:
    def __getitem__(self, key):
        return os.mkdir(self.path)


@contextlib.contextmanager
def repaired(repair, module, *attributes):
    with contextlib.ExitStack() as undo:
        for owner, name in attributes:
            undo.enter_context(patched(owner, name, vars(owner)[name]))
        undo.enter_context(patched(importlib.import_module(repairs.wrap.__module__), "rebind", _no))
        repair.function(module)
        yield


def _no(*arguments):
    """In the place of `rebind`, which could not be undone."""


@pytest.fixture(autouse=True)
def as_under_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaders = (torch, "load"), (torch.hub, "load_state_dict_from_url")
    with repaired(repairs.load_without_running_code, torch, *loaders):
        yield
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def runners_module():
    module = importlib.import_module(f"{'mmcv' if has_mmcv1() else 'mmengine'}.runner.checkpoint")
    with repaired(repairs.open_runner_checkpoints, module, loader_in(module)):
        yield module


def saved(content, is_zip=True):
    torch.save(content, "it.pth", _use_new_zipfile_serialization=is_zip)
    return "it.pth"


def saved_as_tar(extra=None, link=None):
    """As torch 0.1 saved a parameter of [[0, 1, 2], [3, 4, 5]], with `extra` beside it."""
    data = torch.arange(6.0)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return "8" if value is data else None

    class Weight:
        def __reduce__(self):
            return torch.nn.Parameter, (), (data, None, None, True, False)

    def pickled(*values):
        return b"".join(pickle.dumps(each, 2) for each in values)

    content = io.BytesIO()
    Pickler(content, 2).dump(collections.OrderedDict(weight=Weight(), extra=extra))
    storage = pickled(1, (7, "cpu", torch.FloatStorage)) + struct.pack("<q6f", 6, *range(6))
    shape = struct.pack("<i4x5q", 2, 2, 3, 3, 1, 0)
    members = {
        "pickle": content.getvalue(),
        "tensors": pickled(1, (8, 7, torch.FloatTensor)) + shape,
        "storages": storage + pickled([]),
    }
    with tarfile.open("old.pth", "w") as archive:
        for name, held in members.items():
            member = tarfile.TarInfo(name)
            if link and name == "storages":
                Path(link).write_bytes(held)
                member.type, member.linkname, held = tarfile.SYMTYPE, str(link), b""
            member.size = len(held)
            archive.addfile(member, io.BytesIO(held))
    return "old.pth"


@pytest.mark.parametrize("load", [lambda x: torch.load(x), read_for_runner])
def test_the_tar_format_opens_and_runs_no_code(load, tmp_path):
    assert load(saved_as_tar())["weight"].tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match=r"could run code: it names \w+.mkdir"):
        load(saved_as_tar(extra=Call(os.mkdir, "ran")))
    with pytest.raises(ValueError, match="more than plain files"):
        load(saved_as_tar(link=tmp_path / "outside"))


@either_format
def test_a_scripts_torch_load_runs_no_code(is_zip):
    lazy = Lazy()
    lazy.path = "ran"
    for harmful in (Call(os.mkdir, "ran"), Call(Writer, "ran"), lazy):
        with pytest.raises(ValueError, match=r"could run code|not a whole"):
            torch.load(saved(harmful, is_zip))["state_dict"]


def test_a_script_that_trusts_its_file_gets_all_of_it(monkeypatch):
    file = saved(Call(os.getcwd))
    assert torch.load(file, weights_only=False) == os.getcwd()
    assert torch.load(file, pickle_module=pickle) == os.getcwd()
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    assert torch.load(file) == os.getcwd()
    with pytest.raises(ValueError, match="could run code"):
        torch.load(file, weights_only=True)


@either_format
def test_a_scripts_own_data_keeps_its_types(is_zip):
    plain = {
        "rate": np.float32(0.1),
        "flags": argparse.Namespace(out=Path("a/b"), seed=3),
        "made": datetime.datetime(2020, 1, 2),
        "recent": collections.deque([1, 2], 5),
        "counts": collections.defaultdict(int, car=2),
    }
    others = {"anchors": Anchors(np.ones(3)), "sparse": torch.eye(2).to_sparse()}
    found = torch.load(saved({**plain, **others}, is_zip))
    assert all(found[k] == x and type(found[k]) is type(x) for k, x in plain.items())
    assert type(found["anchors"]) is Anchors and found["anchors"].sizes.tolist() == [1, 1, 1]
    assert found["sparse"].to_dense().equal(torch.eye(2))


def test_streams_places_and_pickled_tensors_work_as_in_torch():
    stream, places = io.BytesIO(), []
    for number in (1, 2):
        content = [np.int64(number), torch.ones(1)]
        torch.save(content, stream, _use_new_zipfile_serialization=False)
    stream.seek(0)
    assert torch.load(stream)[0] == 1
    assert torch.load(stream, lambda storage, place: places.append(place))[0] == 2
    assert places == ["cpu"]
    assert pickle.loads(pickle.dumps(torch.arange(3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, {"weights_only": False}])
def test_a_flipped_bit_is_refused(options):
    file = Path(saved({"weight": torch.full((64,), 7, dtype=torch.uint8)}))
    file.write_bytes(file.read_bytes().replace(bytes([7] * 64), bytes([7] * 63 + [6])))
    for load in (torch.load, read_for_runner):
        with pytest.raises(ValueError, match="fails its checksum"):
            load(file, **options)


def test_a_download_runs_no_code(tmp_path):
    url = (tmp_path / saved(Call(os.mkdir, "ran"))).as_uri()
    with pytest.raises(ValueError, match="could run code"):
        torch.hub.load_state_dict_from_url(url, "cache", progress=False)


def test_a_runner_runs_no_code_whatever_torch_is_told(runners_module, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(ValueError, match="could run code"):
        runners_module._load_checkpoint(saved({"meta": Call(os.mkdir, "ran")}))


HARMFUL_CONFIGS = [
    "import os\nos.mkdir('ran')",
    "a = dict(b=[__import__('os').mkdir('ran')])",
    "a = b[__import__('os').mkdir('ran')] = 1",
    "_base_ = '{folder}/base.py'",
    "_b\N{FULLWIDTH LATIN SMALL LETTER A}se_ = '{folder}/base.py'",
    "a = _base_ = '{folder}/base.py'",
    "custom_imports = dict(imports=['base'])",
    "a = [\n# coding: utf-7\n'+ACc-,__import__(+ACc-os+ACc-).mkdir(+ACc-ran+ACc-),+ACc-']",
    "a = ['{{$UNSET:\\\\}}', ',__import__(\"os\").mkdir(\"ran\")]#']",
]


@pytest.mark.parametrize("harmful", HARMFUL_CONFIGS)
def test_only_the_literal_settings_of_a_checkpoints_config_remain(harmful, tmp_path):
    sound = "gpu_ids = range(0, 8)\nmodel = dict(\n    size=(-1, 2.5), names={'a': None})\n"
    config = harmful.replace("{folder}", str(tmp_path)) + "\n" + sound
    assert read_for_runner(saved({"meta": {"config": config}}))["meta"]["config"] == sound


@pytest.mark.needs("mmcv1")
@pytest.mark.parametrize("kind, expected", [("EpochBasedRunner", 80), ("IterBasedRunner", 10)])
def test_mmcv_resumes_for_another_count_of_gpus(runners_module, monkeypatch, kind, expected):
    import mmcv.runner

    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    model = torch.nn.Linear(1, 1)
    model.train_step = None
    meta = {"epoch": 1, "iter": 10, "config": f"{HARMFUL_CONFIGS[0]}\ngpu_ids = range(0, 8)"}
    runner = getattr(mmcv.runner, kind)(model, logger=logging.getLogger("resume"))
    runner.resume(saved({"meta": meta, "state_dict": model.state_dict()}))
    assert (runner.epoch, runner.iter) == (1, expected)


def test_a_runner_with_no_loader_class_is_covered():
    module = type(os)("checkpoint")
    module._load_checkpoint = lambda file: torch.load(file, weights_only=False)
    repairs.open_runner_checkpoints.function(module)
    with pytest.raises(ValueError, match="could run code"):
        module._load_checkpoint(saved(Call(os.mkdir, "ran")))


@pytest.mark.needs("torchvision")
@pytest.mark.only_on("lite")
def test_torchvisions_names_mean_its_first_weights():
    module = type(os)("checkpoint")
    module.torchvision = importlib.import_module("torchvision")
    module.get_torchvision_models = lambda: pytest.fail("mmcv's search imports stray folders")
    repairs.find_torchvisions_first_weights.function(module)
    urls = module.get_torchvision_models()
    assert urls["resnet50"].endswith("/resnet50-0676ba61.pth")
    assert urls["shufflenetv2_x0.5"].endswith("/shufflenetv2_x0.5-f707e7126e.pth")


@pytest.mark.slow
def test_run_covers_a_script():
    Path("load.py").write_text(
        f"import torch\ntry:\n    torch.load({saved(Call(os.mkdir, 'ran'))!r})\n"
        "except ValueError as error:\n    print(error)"
    )
    assert "could run code" in python("-m", "mmvoxel", "run", "--replace", "spconv", "load.py")
