from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Iterator

from torch import Tensor
from torch.nn import functional as F

from ..empty_samples.pcdet import prepare_batch, sample_points
from ..extensions.boxes import kitti_overlaps
from ..repair import Repair, refusing, supplied_module, wrap

_ARGOVERSE = "pcdet.datasets.argo2.argo2_dataset"


@Repair("pcdet", on=(_ARGOVERSE,))
def defer_argoverse_failure() -> Iterator[None]:
    """Lets the other datasets run without av2 and kornia, which only Argoverse 2 needs."""
    try:
        yield
    except (ImportError, RuntimeError) as error:  # TorchScript refuses a newer kornia
        cause = f"Argo2Dataset needs av2 and kornia<0.7: {str(error).strip().splitlines()[0]}"
        vars(supplied_module(_ARGOVERSE)).update(Argo2Dataset=refusing(cause))


@Repair("SharedArray", if_absent=True, target="spconv")
def allow_unused_shared_memory(module: ModuleType) -> None:
    """Lets OpenPCDet import it, and needs it installed only for USE_SHARED_MEMORY."""
    refuse = refusing("USE_SHARED_MEMORY needs: pip install SharedArray")
    vars(module).update(attach=refuse, create=refuse, delete=refuse)


@Repair("pcdet")
def use_our_kitti_overlaps(pcdet: ModuleType) -> None:
    """Gives KITTI's metric mmvoxel's overlaps, since its own need numba's CUDA."""
    module = supplied_module("pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou")
    vars(module).update(rotate_iou_gpu_eval=kitti_overlaps)


@Repair("pcdet", on=("pcdet.models.detectors.detector3d_template",))
def allow_empty_samples(module: ModuleType) -> None:
    """Keeps a sample that has no voxel, though some layers read the batch size from the voxels."""

    def build(original: Callable[..., None], model: Any, *args: Any, **options: Any) -> None:
        original(model, *args, **options)
        model.register_forward_pre_hook(prepare_batch)

    wrap(module.Detector3DTemplate, "__init__", build)


@Repair("pcdet", on=("pcdet.datasets.processor.data_processor",))
def sample_from_empty_clouds(module: ModuleType) -> None:
    """Gives placeholders to an empty cloud from which a fixed number of points is drawn."""
    wrap(module.DataProcessor, "sample_points", sample_points)


@Repair("pcdet", on=("pcdet.models.roi_heads.roi_head_template",))
def accept_ignored_proposals(module: ModuleType) -> None:
    """Lets a second stage mask the label -1, as of proposals with no point, which torch refuses."""

    def clamped(scores: Tensor, labels: Tensor, **options: Any) -> Tensor:
        return F.binary_cross_entropy(scores, labels.clamp(min=0), **options)

    vars(module).update(F=SimpleNamespace(**{**vars(F), "binary_cross_entropy": clamped}))
