from types import ModuleType
from typing import Iterator

from ..extensions.boxes import kitti_overlaps
from ..repair import Repair, refusing, supplied_module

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
