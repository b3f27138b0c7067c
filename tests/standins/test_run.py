"""`mmvoxel run` on a small project that is laid out, and starts, as OpenPCDet does."""

import pytest
import torch

from mmvoxel.standins.no_gpu import on_the_cpu
from support import python

PROJECT = {
    "pcdet/__init__.py": "from .version import __version__",
    "pcdet/ops/__init__.py": "",
    "pcdet/ops/iou3d_nms/iou3d_nms_utils.py": """
import torch
from . import iou3d_nms_cuda

def iou(boxes):
    found = torch.cuda.FloatTensor(torch.Size((1, 1))).zero_()
    iou3d_nms_cuda.boxes_iou_bev_gpu(boxes[:1].cuda(), boxes[1:].cuda(), found)
    return found.item()
""",
    "pcdet/datasets/__init__.py": """
import SharedArray
from .argo2.argo2_dataset import Argo2Dataset
""",
    "pcdet/datasets/argo2/argo2_dataset.py": "import av2_is_absent",
    "pcdet/datasets/kitti.py": "import sys; print(__name__, __package__, sys.argv[1:])",
    "tools/_init_path.py": "import sys; sys.path.insert(0, '../')",
    "tools/train.py": """
import _init_path, numpy, pytest, spconv.pytorch, torch
from pcdet.datasets import Argo2Dataset
from pcdet.ops.iou3d_nms.iou3d_nms_utils import iou
if __name__ == "__main__":
    with pytest.raises(ImportError, match="Argo2Dataset needs av2 .*av2_is_absent"):
        Argo2Dataset()
    torch.save({"lr": numpy.float64(0.25)}, "last.pth")
    boxes = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0], [0, 0, 0, 2, 2, 1, 0]])
    options = dict(num_workers=1, batch_size=None, multiprocessing_context="spawn")
    (in_worker,) = torch.utils.data.DataLoader([boxes], collate_fn=iou, **options)
    print("found", iou(boxes), in_worker, torch.load("last.pth")["lr"])
""",
}
RUN = "-m", "mmvoxel", "run", "--replace", "spconv"


@pytest.fixture
def project(tmp_path):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.slow
def test_a_script_that_finds_its_unbuilt_project_by_itself(project):
    assert "found 0.5 0.5 0.25" in python(*RUN, "--cpu", "train.py", cwd=project / "tools")
    if not torch.cuda.is_available():  # the flag is never implied
        assert "FloatTensor" in python(*RUN, "train.py", cwd=project / "tools", succeeds=False)


@pytest.mark.slow
def test_a_module_runs_as_under_python_m(project):
    (project / "pcdet/version.py").write_text("__version__ = print('its own')")
    said = python(*RUN, "-m", "pcdet.datasets.kitti", "a b", "-m", "--cpu", cwd=project)
    assert "its own\n__main__ pcdet.datasets ['a b', '-m', '--cpu']" in said
    assert "error: there is no module nothing.x" in python(*RUN, "-m", "nothing.x", succeeds=False)


def test_what_is_sent_to_a_gpu_stays_on_the_cpu(tmp_path):
    before = torch.Tensor.cuda, torch.cuda.IntTensor, torch.cuda.is_available
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
        torch.save(torch.ones(2), tmp_path / "from_a_gpu.pth")
    with on_the_cpu():
        torch.cuda.set_device(torch.cuda.current_device())
        torch.cuda.synchronize()
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        made = [torch.ones(2).cuda(0), torch.cuda.IntTensor(2), torch.nn.Linear(1, 2).cuda().bias]
        made.append(torch.load(tmp_path / "from_a_gpu.pth"))
        made += map(made[0].type, (torch.cuda.LongTensor, "torch.cuda.LongTensor", torch.long))
        assert {each.type() for each in made[-3:]} == {"torch.LongTensor"}
        assert isinstance(made[1], torch.cuda.IntTensor)
        assert len({torch.BoolTensor, torch.cuda.BoolTensor}) == 2  # mmengine needs two
        if hasattr(torch.overrides, "TorchFunctionMode"):
            made += [torch.ones(2, device="cuda:0"), torch.ones(2).to(torch.device("cuda"))]
            made += [torch.nn.Linear(1, 2).to("cuda").bias, torch.ones(2).to(0, torch.int32)]
    assert {(each.device.type, *each.shape) for each in made} == {("cpu", 2)}
    assert made[1].dtype == torch.int32
    assert (torch.Tensor.cuda, torch.cuda.IntTensor, torch.cuda.is_available) == before
