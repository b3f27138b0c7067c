from types import ModuleType
from typing import Any, Callable, Iterator

from torch import Tensor

from ...other_packages import patched
from ..extensions.deformable_attention import as_the_kernel_reads
from ..repair import Repair, wrap

_DDP = ("mmcv.parallel.distributed",)


@Repair("mmcv>=2.2,<2.4", on=("mmdet", "mmdet3d"), target="mmcv", with_ops=True)
def pass_version_check() -> Iterator[None]:
    """Lets mmdet and mmdet3d import, which assert an mmcv before 2.2 but run on this one."""
    import mmcv

    with patched(mmcv, "__version__", "2.1.0"):
        yield


@Repair("mmcv<1.5", on=_DDP, beside="torch>=1.11")
def restore_sync_params(module: ModuleType) -> None:
    """Lets a distributed step begin: it shares the buffers by a method that torch dropped."""

    def sync_params(ddp: Any) -> None:
        if ddp._check_sync_bufs_pre_fwd():
            ddp._sync_buffers()

    module.MMDistributedDataParallel._sync_params = sync_params


@Repair("mmcv<1.6", on=_DDP, beside="torch>=1.12")
def unpack_for_validation(module: ModuleType) -> None:
    """Takes a distributed validation's batch out of its `DataContainer`s, as torch once asked."""

    def run_forward(ddp: Any, *inputs: Any, **options: Any) -> Any:
        if ddp.device_ids:
            (inputs,), (options,) = ddp.scatter(inputs, options, ddp.device_ids)
        return ddp.module(*inputs, **options)

    module.MMDistributedDataParallel._run_ddp_forward = run_forward


@Repair("mmcv>=1.6,<2", on=_DDP, beside="torch>=2.1")
def use_no_replicated_tensors(module: ModuleType) -> None:
    """Lets a distributed validation begin: it asks about a feature that torch dropped."""
    module.MMDistributedDataParallel._use_replicated_tensor_module = False


@Repair("mmcv", on=("mmcv.ops.multi_scale_deform_attn",))
def count_levels_by_the_shapes(module: ModuleType) -> None:
    """Lets attention on a CPU take more levels of points than of shapes, as the kernel does."""

    def attend(
        original: Callable[..., Tensor],
        value: Tensor,
        value_spatial_shapes: Tensor,
        sampling_locations: Tensor,
        attention_weights: Tensor,
    ) -> Tensor:
        levels = len(value_spatial_shapes)
        samples = (as_the_kernel_reads(x, levels) for x in (sampling_locations, attention_weights))
        return original(value, value_spatial_shapes, *samples)

    wrap(module, "multi_scale_deformable_attn_pytorch", attend)


# After the repair above, whose wrapper takes only four arguments.
@Repair("mmcv<1.4", on=("mmcv.ops.multi_scale_deform_attn",))
def attend_without_kernel_arguments(module: ModuleType) -> None:
    """Mends mmcv's attention for the CPU, which is called with the GPU kernel's arguments."""

    def attend(original: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
        if len(args) == 6:
            values, shapes, _, spots, weights, _ = args
            return original(values, shapes, spots, weights)
        return original(*args, **options)

    wrap(module, "multi_scale_deformable_attn_pytorch", attend)
