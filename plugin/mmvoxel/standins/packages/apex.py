"""apex's synchronized batch norm, which CenterPoint trains with. torch has since gained one."""

from __future__ import annotations

from torch import nn

from ..package_swap import Package

_NORM = {"SyncBatchNorm": nn.SyncBatchNorm}
APEX = Package(
    "apex",
    {
        "apex": {},
        "apex.parallel": {**_NORM, "convert_syncbn_model": nn.SyncBatchNorm.convert_sync_batchnorm},
        "apex.parallel.optimized_sync_batchnorm": _NORM,
    },
)
