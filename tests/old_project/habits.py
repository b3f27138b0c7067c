"""What old projects do. Each function has the name of the repair without which it fails.

`python habits.py FOLDER` tries each in a process of its own, with all other repairs and then with
its own too, and writes the errors into FOLDER/outcomes.json.
"""

import argparse
import collections
import contextlib
import fractions
import importlib
import inspect
import json
import multiprocessing
import os
import pickle
import pkgutil
import platform
import sys
import tempfile
import traceback
import types
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed, nn

import mmvoxel
from fake_machine import fake_machine
from mmvoxel.errors import MissingPackageError
from mmvoxel.standins.no_gpu import on_the_cpu
from mmvoxel.standins.repair import ON_THE_CPU
from mmvoxel.standins.repairs import REPAIRS, repairs_for
from support import functions_of

HABITS = {}


def habit(setting=lambda: None, files=None):
    """The setting is made, and the files are written, before any repair starts."""

    def register(function):
        HABITS[function.__name__] = function, setting, files or {}

    return register


def as_version(package, version):
    return lambda: setattr(importlib.import_module(package), "__version__", version)


def as_python_3_14():
    platform.python_version = lambda: "3.14.0"
    for module in (importlib, pkgutil):
        vars(module).pop("find_loader", None)
    vars(pkgutil).pop("get_loader", None)
    default = multiprocessing.context._default_context
    default._actual_context, default._default_context = None, default.get_context("forkserver")


def join_one_rank(backend="gloo"):
    if not distributed.is_initialized():
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)


class Echo(nn.BatchNorm1d):
    def forward(self, points):
        return points

    train_step = val_step = forward


def distributed_echo():
    from mmcv.parallel import MMDistributedDataParallel

    join_one_rank()
    return MMDistributedDataParallel(Echo(1).cuda(), device_ids=[0])


def assert_unpacks(step, device):
    from mmcv.parallel import DataContainer

    (points,) = step(points=DataContainer([[torch.ones(5, 3)]]))
    assert (points.shape, points.device.type) == ((5, 3), device)


# Python


@habit()
def restore_gcd():
    assert fractions.gcd(12, 18) == 6


@habit()
def restore_abstract_classes():
    assert isinstance({}, collections.Mapping) and not isinstance(1, collections.Iterable)


@habit()
def restore_getargspec():
    assert inspect.getargspec(lambda a, b=1, **c: 0) == (["a", "b"], None, "c", (1,))


@habit(as_python_3_14)
def restore_find_loader():
    assert pkgutil.find_loader("json") and pkgutil.find_loader("never_made") is None
    assert pkgutil.get_loader("json") is json.__loader__


@habit(as_python_3_14)
def restore_importlibs_find_loader():
    assert importlib.find_loader("json") and importlib.find_loader("never_made") is None


@habit(as_python_3_14)
def fork_by_default():
    assert multiprocessing.get_start_method(allow_none=True) is None
    assert multiprocessing.context._default_context._default_context.get_start_method() == "fork"


@habit()
def pickle_dict_views():
    for given in ({"b": [1], "a": [1]}, collections.OrderedDict(b=[1], a=[1])):
        views = [given.keys(), given.values(), given.items()]
        sent = pickle.loads(ForkingPickler.dumps(views))
        assert list(map(list, sent)) == list(map(list, views)) and sent[0] & {"a"} == {"a"}


@habit(files={"only_imports.py": "from detectron2.layers import cat\ndef join(): return cat([])"})
def defer_absent_imports():
    import only_imports

    with pytest.raises(MissingPackageError, match=r"detectron2\.layers\.cat is used"):
        only_imports.join()


@habit()
def restore_version_queries():
    import pkg_resources

    version = pkg_resources.get_distribution("numpy").version
    assert version == np.__version__
    assert pkg_resources.parse_version("1.9") < pkg_resources.parse_version("1.10")
    with pytest.raises(pkg_resources.DistributionNotFound):
        pkg_resources.get_distribution("never_made")


@habit()
def accept_local_rank():
    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int)
    assert parser.parse_args(["--local-rank=3"]).local_rank == 3


# Libraries other than torch


@habit()
def restore_aliases():
    assert np.zeros(1, np.int).dtype == np.zeros(1, np.long).dtype == np.int64
    assert np.zeros(1, np.float).dtype == np.float64 and np.asscalar(np.ones(1)) == 1


@habit()
def restore_names_of_numpy_1():
    assert -np.Inf == np.NINF and np.isnan(np.NaN) and np.trapz([1, 3]) == 2
    assert np.in1d([[1], [2]], [2]).tolist() == [False, True]
    assert np.asfarray([1], int).dtype == np.float64 and np.product([2, 3]) == 6
    assert np.zeros(1, np.compat.long).dtype == np.int64


@habit()
def restore_errors_module():
    from numba.errors import NumbaWarning

    assert issubclass(NumbaWarning, Warning)


@habit()
def fall_back_to_python():
    import numba

    @numba.jit
    def rolled(points, first=2):
        return points[:, [first, 0, 1]]

    assert rolled(np.eye(3)).tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    doubled = numba.jit(nopython=False)(lambda x: 2 * x)
    assert numba.njit(lambda x: doubled(x))(1) == 2 and numba.vectorize(lambda x: -x)(1) == -1


@habit()
def query_for_geometries():
    from shapely.geometry import box
    from shapely.strtree import STRtree

    boxes = [box(x, 0, x + 1, 1) for x in (0, 5, 9)]
    rows = {id(each): row for row, each in enumerate(boxes)}
    assert [rows[id(each)] for each in STRtree(boxes).query(box(4, 0, 7, 1))] == [1]


@habit()
def iterate_over_parts():
    from shapely.geometry import MultiPoint

    assert [point.x for point in MultiPoint([(1, 2), (3, 4)])] == [1, 3]


@habit()
def assign_coordinates():
    from shapely.geometry import box

    polygon = box(0, 0, 1, 1)
    ring = polygon.exterior
    ring.coords = list(ring.coords)[::-1]
    assert not ring.is_ccw and polygon.exterior.is_ccw and ring.geom_type == "LinearRing"


@habit()
def restore_cascaded_union():
    from shapely import geometry, ops

    assert ops.cascaded_union([geometry.box(0, 0, 2, 1), geometry.box(1, 0, 3, 1)]).area == 3


@habit()
def restore_seaborn_styles():
    from matplotlib import pyplot

    pyplot.style.use("seaborn-whitegrid")
    assert pyplot.rcParams["axes.grid"]


@habit()
def restore_get_cmap():
    from matplotlib import pyplot

    assert pyplot.cm.get_cmap("jet", 4).N == 4


@habit()
def restore_filter_names():
    from PIL import Image

    assert (Image.ANTIALIAS, Image.LINEAR, Image.CUBIC) == (1, 2, 3)


@habit(as_version("mmdet", "2.10.0"))
def act_as_mmpycocotools():
    import pycocotools.coco

    coco = pycocotools.coco.COCO()
    coco.imgs = {7: "seven"}
    assert pycocotools.__version__ >= "12.0.2" and coco.load_imgs(coco.get_img_ids()) == ["seven"]
    assert coco.img_ann_map is coco.imgToAnns and coco.cat_img_map is coco.catToImgs


@habit()
def accept_verify():
    from yapf.yapflib.yapf_api import FormatCode

    assert FormatCode("a=dict( b=1 )", verify=True)[0] == "a = dict(b=1)\n"


@habit(files={"half_written.pickle": ""})
def survive_unfinished_cache():
    from yapf_third_party._ylib2to3 import pygram
    from yapf_third_party._ylib2to3.pgen2 import driver

    assert driver.load_grammar(pygram._GRAMMAR_FILE, "half_written.pickle", save=False).keywords


# torch


@habit()
def restore_six():
    from torch._six import inf, string_classes

    assert inf > 1e308 and isinstance("", string_classes)


def as_torch_2_15():
    torch.__version__ = "2.15.0"
    vars(torch.jit).pop("script", None)


@habit(as_torch_2_15)
def restore_script():
    assert torch.jit.script(torch.neg)(torch.ones(1)) == -1


@habit()
def accept_data_source():
    assert isinstance(torch.utils.data.Sampler([1, 2]), torch.utils.data.Sampler)


@habit()
def accept_byte_masks():
    mask = torch.tensor([0, 1], dtype=torch.uint8)
    assert torch.ones(2).masked_fill(mask, 3).masked_fill_(1 - mask, value=2).tolist() == [2, 3]


@habit(fake_machine)
def index_across_devices():
    assert torch.arange(5, 9)[torch.tensor([2, 0]).cuda()].numpy().tolist() == [7, 5]


@habit(files={"compiles.py": "from torch.utils.cpp_extension import load\nop = load('op', [])"})
def compile_on_first_use():
    assert importlib.import_module("compiles").op


@habit()
def load_without_running_code():
    torch.save(np.float64(0.5), "best.pth")
    assert torch.load("best.pth") == 0.5


@habit()
def open_runner_checkpoints():
    from mmcv.runner import CheckpointLoader

    torch.save({"meta": {"config": "import os\ngpu_ids = [0]"}}, "last.pth")
    assert "import" not in CheckpointLoader.load_checkpoint("last.pth")["meta"].get("config", "")


@habit(files={"detection/boxes.py": ""})
def find_torchvisions_first_weights():
    from mmcv.runner.checkpoint import get_torchvision_models

    assert get_torchvision_models()["resnet50"].endswith("resnet50-0676ba61.pth")


# OpenMMLab, on a GPU


@habit(fake_machine)
def copy_on_a_cuda_stream():
    from mmcv.parallel import MMDataParallel

    assert_unpacks(MMDataParallel(Echo(1), device_ids=[0]).train_step, "cuda")
    stream_of = nn.parallel._functions._get_stream  # which a project's copy of Scatter imports
    assert isinstance(stream_of(0), torch.cuda.Stream) and stream_of(torch.device("cpu")) is None


@habit(fake_machine)
def restore_sync_params():
    model, synced = distributed_echo(), []
    model._sync_buffers = lambda: synced.append(True)
    assert_unpacks(model.train_step, "cuda")
    model.require_forward_param_sync = False
    assert_unpacks(model.val_step, "cuda")
    assert synced == [True]


@habit(fake_machine)
def unpack_for_validation():
    with torch.no_grad():
        assert_unpacks(distributed_echo(), "cuda")


@habit(fake_machine)
def use_no_replicated_tensors():
    HABITS["unpack_for_validation"][0]()


# Other projects, of which only the lines that matter are here

KITTI_METRICS = {
    "pcdet/datasets/kitti/kitti_object_eval_python": "from .rotate_iou import rotate_iou_gpu_eval",
    "mmdet3d/core/evaluation/kitti_utils": "from .rotate_iou import rotate_iou_gpu_eval",
}
H3DNET = """from torch import nn
class H3DBboxHead:
    def __init__(self): self.bbox_pred = [nn.ReLU()]"""


@habit(files={f"{folder}/eval.py": text for folder, text in KITTI_METRICS.items()})
def use_our_kitti_overlaps():
    box = np.array([[0, 0, 2, 1, 0.3]], np.float32)
    for folder in KITTI_METRICS:
        metric = importlib.import_module(folder.replace("/", ".") + ".eval")
        assert metric.rotate_iou_gpu_eval(box, box).item() == pytest.approx(1)


@habit(files={"mmdet3d/models/roi_heads/bbox_heads/h3d_bbox_head.py": H3DNET})
def copy_before_h3dnet_sums():
    from mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head import H3DBboxHead

    H3DBboxHead().bbox_pred[0](torch.ones(1, requires_grad=True)).add_(1).backward()


OLD_CENTER_HEAD = {
    "mmdet3d/__init__.py": "__version__ = '0.15.0'",
    "mmdet3d/models/dense_heads/centerpoint_head.py": "import numpy as np",
}


@habit(as_version("mmdet3d", "0.15.0"), OLD_CENTER_HEAD)
def make_arrays_of_tensors():
    from mmdet3d.models.dense_heads.centerpoint_head import np

    for rows in ((1, 2, 2), (2, 2, 2)):
        samples = [[torch.ones(each, 3) for each in rows] for _ in range(2)]
        tasks = np.array(samples).transpose(1, 0).tolist()
        assert all(tasks[j][i] is samples[i][j] for i, j in np.ndindex(2, 3))
    assert np.array([[1, 2]]).dtype == np.int64 and np.array([]).shape == (0,)


@habit(as_version("mmcv", "2.2.0"), {"mmdet3d/__init__.py": "from mmcv import __version__"})
def pass_version_check():
    sys.modules.pop("mmdet3d", None)
    assert importlib.import_module("mmdet3d").__version__ < "2.2"


@habit(files={"pcdet/datasets/argo2/argo2_dataset.py": "import never_made"})
def defer_argoverse_failure():
    from pcdet.datasets.argo2.argo2_dataset import Argo2Dataset

    with pytest.raises(MissingPackageError, match="never_made"):
        Argo2Dataset()


@habit()
def allow_unused_shared_memory():
    import SharedArray

    with pytest.raises(MissingPackageError, match="pip install SharedArray"):
        SharedArray.attach("shm://points")


PCDET = {
    "pcdet/models/detectors/detector3d_template.py": """from torch import nn
class Detector3DTemplate(nn.Module): pass""",
    "pcdet/datasets/processor/data_processor.py": """class DataProcessor:
    mode, point_cloud_range = "test", [0, 0, 0, 1, 1, 1]
    def sample_points(self, data_dict=None, config=None): return data_dict""",
    "pcdet/models/roi_heads/roi_head_template.py": "import torch.nn.functional as F",
    "mmdet3d/__init__.py": """from torch import nn
class Detector(nn.Module):
    def voxelize(self): pass""",
}


@habit(files=PCDET)
def allow_empty_samples():
    """That detectors are watched. test_empty_samples.py shows what that does."""
    from mmdet3d import Detector
    from pcdet.models.detectors.detector3d_template import Detector3DTemplate

    assert Detector3DTemplate()._forward_pre_hooks and Detector.voxelize.__wrapped__


@habit(files=PCDET)
def sample_from_empty_clouds():
    from pcdet.datasets.processor.data_processor import DataProcessor

    config = types.SimpleNamespace(NUM_POINTS={"test": 5})
    assert len(DataProcessor().sample_points({"points": np.zeros((0, 4))}, config)["points"]) == 5


@habit(files=PCDET)
def accept_ignored_proposals():
    from pcdet.models.roi_heads.roi_head_template import F

    assert F.binary_cross_entropy(torch.tensor([0.5]), torch.tensor([-1.0])).isfinite()


LIGHTNING = {
    "pytorch_lightning/version.py": "__version__ = '1.6.0'",
    "pytorch_lightning/utilities/types.py": """from torch.optim.lr_scheduler import _LRScheduler
LRSchedulerTypeTuple = (_LRScheduler,)""",
}


@habit(files=LIGHTNING)
def accept_torchs_schedulers():
    from pytorch_lightning.utilities.types import LRSchedulerTypeTuple

    assert issubclass(torch.optim.lr_scheduler.MultiStepLR, LRSchedulerTypeTuple)


DIST_RUN = """import os
def main(): os.execve("sh", ["sh", "-c", "mpirun -bind-to none -map-by slot train -map-by"], {})"""
executed = []


def without_executing():
    os.execve = lambda shell, words, variables: executed.append(words[-1])


@habit(without_executing, {"torchpack/launch/launchers/drunner.py": DIST_RUN})
def spell_mpirun_flags_in_full():
    from torchpack.launch.launchers import drunner

    drunner.main()
    assert executed[-1] == "mpirun --bind-to none --map-by slot train -map-by"


def with_flash_attn_2():
    for name in ("flash_attn", "flash_attn.flash_attn_interface"):
        sys.modules[name] = types.ModuleType(name)
    sys.modules["flash_attn"].__version__ = "2.3.2"


@habit(with_flash_attn_2)
def restore_unpadded_functions():
    assert sys.modules["flash_attn.flash_attn_interface"].flash_attn_unpadded_kvpacked_func


# Under --cpu


@habit()
def accept_negative_background():
    from mmdet.models.losses import FocalLoss

    loss, logits = FocalLoss(), torch.ones(1, 3)
    assert loss(logits, torch.tensor([-1])) == loss(logits, torch.tensor([3]))


@habit()
def count_levels_by_the_shapes():
    from mmcv.ops import multi_scale_deform_attn as attention

    value, shapes = torch.randn(1, 6, 2, 4), torch.tensor([[2, 3]])
    samples = torch.rand(1, 5, 2, 4, 3, 2), torch.rand(1, 5, 2, 4, 3)
    kernel = functions_of("_ext")["ms_deform_attn_forward"]
    found = attention.multi_scale_deformable_attn_pytorch(value, shapes, *samples)
    torch.testing.assert_close(found, kernel(value, shapes, torch.tensor([0]), *samples))


@habit(as_version("mmcv", "1.3.9"))
def attend_without_kernel_arguments():
    from mmcv.ops import multi_scale_deform_attn as attention

    levels = torch.randn(1, 6, 2, 4), torch.tensor([[2, 3]]), torch.tensor([0])
    samples = torch.rand(1, 5, 2, 1, 3, 2), torch.rand(1, 5, 2, 1, 3)
    found = attention.multi_scale_deformable_attn_pytorch(*levels, *samples, 64)
    torch.testing.assert_close(
        found, functions_of("_ext")["ms_deform_attn_forward"](*levels, *samples)
    )


@habit()
def count_integers():
    labels = torch.tensor([0, 2, 2, -1])
    for counts in torch.histc(labels, bins=3, min=0, max=2), labels.histc(3, 0, 2):
        assert counts.tolist() == [1, 0, 2] and counts.dtype == torch.int64


@habit()
def keep_storage_on_the_cpu():
    torch.save(torch.ones(2), "ones.pth")
    assert torch.load("ones.pth", map_location=lambda storage, _: storage.cuda()).sum() == 2


TEXT_LOGGER = """class TextLoggerHook:
    def _log_info(self, values, trainer): values["memory"]"""


@habit(files={"det3d/torchie/trainer/hooks/logger/text.py": TEXT_LOGGER})
def log_without_gpu_memory():
    from det3d.torchie.trainer.hooks.logger.text import TextLoggerHook

    TextLoggerHook()._log_info({}, None)


@habit()
def count_a_device_for_each_process():
    os.environ["LOCAL_WORLD_SIZE"] = "3"
    assert 5 % torch.cuda.device_count() == 2


@habit()
def communicate_by_gloo():
    join_one_rank("nccl")
    assert distributed.get_backend(distributed.new_group(backend="nccl")) == "gloo"


@habit()
def distribute_without_devices():
    join_one_rank()
    model = nn.parallel.DistributedDataParallel(Echo(1).cuda(), [0], output_device=0)
    assert model(torch.ones(2)).tolist() == [1, 1]


@habit()
def synchronize_batch_norm():
    join_one_rank()
    model, x = nn.parallel.DistributedDataParallel(nn.SyncBatchNorm(2)), torch.randn(3, 2, 4)
    plain = nn.BatchNorm1d(2)
    torch.testing.assert_close(model(x), plain(x))
    torch.testing.assert_close(model.module.state_dict(), plain.state_dict())
    torch.testing.assert_close(model.eval()(x), plain.eval()(x))


@habit()
def unpack_batches():
    from mmcv.parallel import MMDataParallel

    for model in (MMDataParallel(Echo(1), device_ids=[0]), distributed_echo()):
        for step in (model, model.train_step, model.val_step):
            assert_unpacks(step, "cpu")


@habit()
def train_in_float32():
    from mmcv.runner import auto_fp16, wrap_fp16_model

    class Layer(nn.Linear):
        fp16_enabled = False

        @auto_fp16()
        def forward(self, x):
            return super().forward(x)

    layer = Layer(1, 1)
    wrap_fp16_model(layer)
    assert layer(torch.ones(1)).dtype == torch.float32
    layer.fp16_enabled = True  # as attention layers do, whatever the config says
    assert layer(torch.ones(1)).dtype == torch.float16


@habit()
def build_ddp_for_the_cpu():
    from mmdet.utils import build_ddp

    join_one_rank()
    assert_unpacks(build_ddp(Echo(1), "cpu", device_ids=[0]), "cpu")


def _error_of(function):
    try:
        function()
    except (Exception, SystemExit, pytest.fail.Exception):
        return traceback.format_exc()
    return ""


def _try(repair, folder):
    function, setting, files = HABITS[repair.function.__name__]
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        for package in list(Path(name).parents)[:-1]:
            (package / "__init__.py").touch()
        Path(name).write_text(text)
    setting()
    if not repair.is_needed():
        return
    with contextlib.ExitStack() as stack:
        if repair.target == ON_THE_CPU:
            stack.enter_context(on_the_cpu())
        for other in repairs_for(repair.target):
            if other is not repair:
                stack.enter_context(other.start())
        without = _error_of(function)
        stack.enter_context(repair.start())
        Path("errors.json").write_text(json.dumps([without, _error_of(function)]))


def main(room):
    with mmvoxel.replace_ops("mmcv"):
        for slow in ("mmdet.models", "matplotlib.pyplot", "numba", "yapf", "shapely.ops"):
            importlib.import_module(slow)
    outcomes = collections.defaultdict(list)  # two libraries' repairs may share a name
    for repair in REPAIRS:
        name = repair.function.__name__
        if name in HABITS:
            folder = Path(tempfile.mkdtemp(dir=room))
            child = multiprocessing.get_context("fork").Process(target=_try, args=(repair, folder))
            child.start()
            child.join()
            assert child.exitcode == 0, name
            outcomes[name] += [json.loads(x.read_text()) for x in folder.glob("errors.json")]
    (room / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
